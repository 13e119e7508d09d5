"""A pool's worker is killed, as by the OOM killer, and map() waits for its result."""

import multiprocessing
import os
import signal

from ready import ready


def convert(shard):
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    started = multiprocessing.get_context("fork").Semaphore(0)
    with multiprocessing.get_context("fork").Pool(1, started.release) as pool:
        result = pool.map_async(convert, [0])
        for _worker_and_its_replacement in range(2):
            started.acquire()
        ready()
        result.get()  # culprit
