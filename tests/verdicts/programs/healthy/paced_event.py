"""The main thread waits on an event, which a worker that is held to 20 requests a second will set."""

import threading
import time

from ready import ready


def upload(pending):
    while pending:
        pending.pop()
        time.sleep(0.05)
    finished.set()


finished = threading.Event()
threading.Thread(target=upload, args=(list(range(100_000)),)).start()
ready()
finished.wait()
