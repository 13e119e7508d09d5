"""A thread keeps the GIL in the library function that the second argument names, and the main thread wants it."""

import ctypes
import sys
import threading
import time

from witness import park, start


def hog():
    ctypes.PyDLL(sys.argv[1])[sys.argv[2]]()


start(park, "bystander")
ctypes.CDLL(sys.argv[1]).take_mutex()
threading.Thread(target=hog, name="hog").start()
while True:
    time.sleep(0.01)
