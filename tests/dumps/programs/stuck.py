"""One thread waits for a lock, and the main thread sleeps a few calls deep."""

import ctypes
import faulthandler
import signal
import sys
import threading
import time

PR_SET_PTRACER = 0x59616D61

held = threading.Lock()


def load(label):
    held.acquire()  # waits for the lock


def descend(depth):
    if depth:
        descend(depth - 1)
    elif "crash" in sys.argv:
        ctypes.string_at(0)
    print("ready", flush=True)
    time.sleep(3600)  # sleeps


ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(-1), 0, 0, 0)
signal.signal(signal.SIGINT, signal.default_int_handler)
faulthandler.enable()
faulthandler.register(signal.SIGUSR1)
held.acquire()
threading.Thread(target=load, args=("fake (fake.py:1)",), name="loader: 1", daemon=True).start()
descend(5)
