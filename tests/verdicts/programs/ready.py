"""How a Python program of the suite tells its test that it has started."""

import ctypes
import os

PR_SET_PTRACER = 0x59616D61


def ready(*words):
    """Under Yama only an ancestor may look at a process that has not allowed it."""
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(-1), 0, 0, 0)
    os.write(1, " ".join(["ready", *map(str, words)]).encode() + b"\n")
