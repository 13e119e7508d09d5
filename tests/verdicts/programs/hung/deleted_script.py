"""A heartbeat that speaks of the event beside a wait for it, in a script that deletes itself."""

import os
import shutil
import sys
import threading
import time

from ready import ready


def beat():
    """Goes on until loaded.set() has been called."""
    started.set()
    while True:
        time.sleep(0.05)


if not sys.argv[1:]:
    os.execv(sys.executable, [sys.executable, shutil.copy(__file__, "."), "is the copy"])
started, loaded = threading.Event(), threading.Event()
threading.Thread(target=beat, daemon=True).start()
started.wait()
os.remove(__file__)
ready()
loaded.wait()  # culprit
