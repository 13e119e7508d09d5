"""Compiles, runs and frees functions without end, so that different code keeps taking the same addresses."""

import itertools

from witness import ready


def call_a(function):
    function()


def call_b(function):
    function()


def call_c(function):
    function()


def run(letter, caller, gap):
    names = {}
    source = f"def made_{letter}():" + "\n" * gap + "    for _ in range(9999): pass"
    exec(compile(source, f"<{letter}>", "exec"), names)  # noqa: S102
    caller(names.pop(f"made_{letter}"))


ready()
for arguments in itertools.cycle([("a", call_a, 1), ("b", call_b, 2), ("c", call_c, 3)]):
    run(*arguments)
