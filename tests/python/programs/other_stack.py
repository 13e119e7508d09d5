"""Parks on a stack of its own, as coroutine libraries do."""

import ctypes
import sys

from witness import park, ready


def inside():
    ready()
    park()


def outside():
    ctypes.CDLL(sys.argv[1]).on_other_stack(ctypes.CFUNCTYPE(None)(inside))


outside()
