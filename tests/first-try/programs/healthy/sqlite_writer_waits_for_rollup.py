# A logger waits, with a generous busy timeout, for another process's long roll-up transaction.
import multiprocessing as mp
import sqlite3


def roll_up(locked):
    db = sqlite3.connect("runs.db", isolation_level=None)
    db.execute("BEGIN IMMEDIATE")
    locked.set()
    db.execute("INSERT INTO summary SELECT avg(abs(a.x - b.x)) FROM metric a, metric b")
    db.execute("COMMIT")


if __name__ == "__main__":
    db = sqlite3.connect("runs.db")
    db.executescript("CREATE TABLE metric(x); CREATE TABLE summary(x)")
    db.executemany("INSERT INTO metric VALUES (?)", ((i * 0.5,) for i in range(70000)))
    db.commit()
    db.close()
    locked = mp.Event()
    child = mp.Process(target=roll_up, args=(locked,))
    child.start()
    locked.wait()
    print("READY", flush=True)
    with sqlite3.connect("runs.db", timeout=86400) as db:
        db.execute("INSERT INTO metric VALUES (1.0)")
    child.join()
