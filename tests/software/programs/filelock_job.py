"""Processes that share a download cache under a file lock."""

import hashlib
import os
import time
from pathlib import Path

from filelock import FileLock, SoftFileLock
from harness import ready, run_mode

LOCK = "weights.lock"


def start_holder(work, kind=FileLock):
    """Returns once a child holds the lock."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        with kind(LOCK):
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


def soft_holder_sleeps():
    start_holder(lambda: time.sleep(86400), SoftFileLock)
    load_weights(SoftFileLock(LOCK))  # culprit: soft_holder_sleeps


def holder_joins_waiter():
    with FileLock(LOCK):
        if os.fork() == 0:
            load_weights(FileLock(LOCK))  # culprit: holder_joins_waiter
        os.wait()


def stale_build_lock():
    """The build of an extension was killed."""
    from torch.utils.file_baton import FileBaton

    Path("build").mkdir()
    Path("build/lock").touch()
    ready()
    FileBaton("build/lock").wait()  # culprit: stale_build_lock


run_mode(holder_works, holder_sleeps, stale_lock, soft_holder_sleeps, holder_joins_waiter, stale_build_lock)
