"""Holds objects of each kind that can be read, and in each way that an instance can store attributes."""

import collections
import enum
import functools
import weakref

from witness import park, ready, symbols


class Plain:
    shared = "of the class"

    def __init__(self):
        self.first, self.gone, self.last = 1, 2, "z"
        del self.gone


class Slotted:
    __slots__ = ("kept", "unset")


class Mixed(Slotted):
    pass


class Listed(list):
    pass


class Colour(enum.IntEnum):
    RED = 7


def filled(instance, **attributes):
    for name, value in attributes.items():
        setattr(instance, name, value)
    return instance


setting = "global"


def outer(captured):
    def inner(argument):
        simple = [None, True, False, 0, -5, 2**62, -(2**100), 2.5, "", "é€😀", b"\0a", Colour.RED]
        queue = collections.deque(range(200))
        for _ in range(197):
            queue.popleft()
        thinned = {1, 2, 3}
        thinned.remove(2)
        table = {"a": 1, 2: "b", "gone": 0}
        del table["gone"]
        containers = ((), (1, [2]), queue, thinned, frozenset([4]), table)
        exposed, replaced = Plain(), Plain()
        vars(exposed)["more"] = 3
        replaced.__dict__ = {"other": 4}
        wide = filled(type("Wide", (), {})(), **{f"a{index}": index for index in range(100)})
        instances = [Plain(), exposed, replaced, filled(Slotted(), kept=5), filled(Mixed(), kept=6, free=7)]
        listed, weak, dead = filled(Listed([8]), tag=9), weakref.ref(exposed), weakref.ref(Plain())
        call = functools.partial(len, captured)
        ready(*symbols())
        park()
        unbound = lambda: argument
        return simple, containers, wide, instances, listed, weak, dead, call, unbound

    inner("in a cell")


outer("free")
