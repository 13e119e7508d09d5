"""The pool's only worker waits for a task that is queued behind it, and the heartbeat goes on."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from ready import ready


def beat():
    while True:
        print("alive", file=sys.stderr)
        time.sleep(0.05)


def load():
    return pool.submit(int).result()


threading.Thread(target=beat, daemon=True).start()
pool = ThreadPoolExecutor(1)
shard = pool.submit(load)
ready()
shard.result()  # culprit
