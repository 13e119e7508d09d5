# joblib workers read a vocabulary under a file lock. Bug: the parent runs them inside its own hold of that lock.
import pathlib

from filelock import FileLock
from joblib import Parallel, delayed


def load_vocabulary():
    with FileLock("vocab.lock"):
        return pathlib.Path("vocab.txt").read_text().split()


def encode(index):
    if index == 0:
        print("READY", flush=True)
    return load_vocabulary()[index % 3]


with FileLock("vocab.lock"):
    pathlib.Path("vocab.txt").write_text("alpha beta gamma")
    print(Parallel(n_jobs=2)(delayed(encode)(index) for index in range(8)))
