"""The main thread waits for a task that polls a service."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from ready import ready


def follow():
    while True:
        os.getppid()
        time.sleep(0.05)


task = ThreadPoolExecutor().submit(follow)
ready()
task.result()
