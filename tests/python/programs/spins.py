"""Spins in two native functions by turns, from two lines that differ in nothing else. -1 rounds never end."""

import ctypes
import sys

from witness import ready

bridges = ctypes.CDLL(sys.argv[1])


def alternate(rounds):
    while True:
        bridges.spin_one(rounds)  # first
        bridges.spin_two(rounds)  # second


ready()
alternate(ctypes.c_long(int(sys.argv[2])))
