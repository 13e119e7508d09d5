"""Changes its frames as fast as it can. Each call is on a line that names the function called."""

import ctypes
import sys

from witness import ready

Callback = ctypes.CFUNCTYPE(None)
bridges = ctypes.CDLL(sys.argv[1])


def small():
    return 1


def large(first=1, second=2, third=3):
    return first + second + third + small()


def produce():
    yield small()
    yield large()


def from_one():
    small()


def from_two():
    large()


from_one_pointer, from_two_pointer = Callback(from_one), Callback(from_two)


def via_one():
    bridges.bridge_one(from_one_pointer)


def via_two():
    bridges.bridge_two(from_two_pointer)


def churn():
    while True:
        via_one()
        via_two()
        sum(produce())
        max(1, 2, key=lambda _: small())
        for _ in produce():
            large()


ready()
churn()
