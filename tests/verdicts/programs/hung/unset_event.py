"""The loader dies of an exception before it sets the event, and the status line goes on."""

import sys
import threading
import time

from ready import ready


def print_status():
    started.set()
    while not stop.wait(0.1):
        print("still loading", file=sys.stderr)


def load():
    time.sleep("1")
    loaded.set()


started, stop, loaded = threading.Event(), threading.Event(), threading.Event()
threading.Thread(target=print_status, daemon=True).start()
started.wait()
loader = threading.Thread(target=load)
loader.start()
loader.join()
ready()
loaded.wait()  # culprit
