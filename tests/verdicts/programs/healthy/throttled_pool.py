"""The tasks of a pool take turns at a lock, and sleep while they hold it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from ready import ready

throttle = threading.Lock()


def request(number):
    with throttle:
        time.sleep(0.05)
    return number


with ThreadPoolExecutor(4) as pool:
    futures = [pool.submit(request, number) for number in range(5_000)]
    ready()
