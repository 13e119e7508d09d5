"""The main thread polls a list, which a worker that is held to 20 requests a second fills."""

import threading
import time

from ready import ready


def download():
    while True:
        results.append(None)
        time.sleep(0.05)


results = []
threading.Thread(target=download, daemon=True).start()
ready()
while len(results) < 100_000:
    time.sleep(0.01)
