"""One thread sleeps with the GIL, and the main thread wants it. Another wants only a lock."""

import ctypes
import sys
import threading
import time

from witness import park, start


def hog():
    ctypes.PyDLL(sys.argv[1]).wait_for_ever()


start(park, "bystander")
threading.Thread(target=hog, name="hog").start()
while True:
    time.sleep(0.01)
