"""A pool's one worker runs a task that is written in C, and so has no Python frame."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from ready import ready

pool = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork"))
task = pool.submit(time.sleep, 3600)
ready()
task.result()
