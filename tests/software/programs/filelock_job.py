"""Processes that share a download cache under a file lock."""

import hashlib
import os
import time
from pathlib import Path

from filelock import FileLock, SoftFileLock
from harness import ready, run_mode

LOCK = "weights.lock"


def start_holder(work):
    """Returns once a child holds the lock."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        with FileLock(LOCK):
            os.write(writer, b"held")
            work()
        os._exit(0)
    os.read(reader, 4)
    os.close(reader)
    os.close(writer)


def download():
    with open("weights.part", "wb") as part:
        while True:
            part.seek(0)
            part.write(hashlib.shake_128(os.urandom(8)).digest(1 << 20))
            time.sleep(0.02)


def load_weights(lock):
    ready()
    with lock:
        return Path("weights").read_bytes()


def holder_works():
    start_holder(download)
    load_weights(FileLock(LOCK))


def holder_sleeps():
    start_holder(lambda: time.sleep(86400))
    load_weights(FileLock(LOCK))  # culprit: holder_sleeps


def stale_lock():
    """A job on another node was killed yesterday, and left its lock file."""
    Path(LOCK).write_text("4100\nanother-node\n")
    yesterday = time.time() - 86400
    os.utime(LOCK, (yesterday, yesterday))
    load_weights(SoftFileLock(LOCK))  # culprit: stale_lock


run_mode(holder_works, holder_sleeps, stale_lock)
