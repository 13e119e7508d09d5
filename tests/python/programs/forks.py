"""Forks from a thread, as a data loader may. With `libc`, Python is not told of the fork."""

import ctypes
import os
import sys
import threading

from witness import arrived, park, ready, start


def in_child():
    ready(os.getpid())
    park()  # child parks


def forker():
    fork = ctypes.PyDLL(None).fork if sys.argv[1] == "libc" else os.fork
    arrived.acquire()
    if fork() == 0:
        in_child()  # child starts


# A child that Python does not know of would hang on a GIL that another thread had asked for. Now none does once parked.
sys.setswitchinterval(3600)
start(park, "left behind")
threading.Thread(target=forker, name="forker").start()
park()
