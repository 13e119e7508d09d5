# Featurises files in a Pool. Bug: a worker is killed, as by the out-of-memory killer, and its task is never redone.
import multiprocessing as mp
import os
import signal


def featurise(index):
    if index == 13:
        os.kill(os.getpid(), signal.SIGKILL)
    return sum(i * i for i in range(1000 * index))


def featurise_all(count):
    with mp.Pool(2) as pool:
        print("READY", flush=True)
        return list(pool.imap_unordered(featurise, range(count)))


if __name__ == "__main__":
    print(len(featurise_all(20)))
