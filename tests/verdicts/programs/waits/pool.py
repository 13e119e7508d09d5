"""A pool whose one task never ends, until the test kills the worker that runs it."""

import multiprocessing
import os
import sys
import time

from ready import ready


def convert(shard):
    ready(os.getpid())
    time.sleep(3600)


if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        pool.map(convert, [0])
