# Records trial results in SQLite and retries when it is locked. Bug: its own first connection never commits.
import logging
import sqlite3
import time


def record_result(trial, loss):
    db = sqlite3.connect("study.db", timeout=2)
    while True:
        try:
            with db:
                db.execute("UPDATE trials SET loss = ? WHERE id = ?", (loss, trial))
            return
        except sqlite3.OperationalError as error:
            logging.getLogger(__name__).warning("%s, retrying", error)
            time.sleep(1)


scheduler = sqlite3.connect("study.db")
scheduler.executescript("CREATE TABLE trials(id, state, loss); INSERT INTO trials VALUES (1, 'new', NULL)")
scheduler.execute("UPDATE trials SET state = 'running' WHERE id = 1")
print("READY", flush=True)
record_result(1, 0.25)
scheduler.commit()
