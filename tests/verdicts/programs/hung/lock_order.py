"""Two threads take two locks in opposite orders, while the main thread prints their status."""

import sys
import threading
import time

from ready import ready

both = threading.Barrier(3)


def update(first, second):
    with first:
        both.wait()
        with second:  # culprit
            pass


model, optimizer = threading.Lock(), threading.Lock()
threading.Thread(target=update, args=(model, optimizer)).start()
threading.Thread(target=update, args=(optimizer, model)).start()
both.wait()
ready()
while True:
    print(threading.active_count(), "threads at", time.time(), file=sys.stderr)
    time.sleep(0.1)
