"""The main thread waits for a future whose task is held to 20 requests a second."""

import time
from concurrent.futures import ThreadPoolExecutor

from ready import ready


def upload(pending, sent):
    while pending:
        sent.append(pending.pop())
        time.sleep(0.05)


with ThreadPoolExecutor(4) as pool:
    future = pool.submit(upload, list(range(100_000)), [])
    ready()
    future.result()
