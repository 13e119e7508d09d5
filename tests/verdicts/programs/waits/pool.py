"""A pool whose one task never ends, until the test kills the worker that runs it."""

import multiprocessing
import os
import time

from ready import ready


def convert(shard):
    ready(os.getpid())
    time.sleep(3600)


with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(convert, [0])
