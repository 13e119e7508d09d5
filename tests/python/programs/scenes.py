"""Parks a thread in each kind of Python frame. The argument is the path of the bridge library."""

import asyncio
import ctypes
import sys
import threading

from witness import arrived, finish, park, start

Callback = ctypes.CFUNCTYPE(None)
bridges = ctypes.CDLL(sys.argv[1])


def call_over_several_lines():
    return max(
        1,
        park(
            "first",
            "second",
        ),
    )


def inner_generator():
    yield 1
    yield park()


def outer_generator():
    yield from inner_generator()


def generators():
    for _ in outer_generator():
        pass


def cleaning_up():
    try:
        yield
    finally:
        park()


def delegating():
    yield from cleaning_up()


def throw_into_generator():
    generator = delegating()
    next(generator)
    generator.throw(KeyError())


async def inner_coroutine():
    await asyncio.sleep(0)
    park()


async def outer_coroutine():
    await inner_coroutine()


def coroutines():
    asyncio.run(outer_coroutine())


def second_callback():
    park()


def first_callback():
    bridges.bridge_two(Callback(second_callback))


def callbacks():
    bridges.bridge_one(Callback(first_callback))


def comprehension():
    return [sorted([item], key=lambda key: park(key)) for item in range(2)]


class Constructed:
    def __init__(self, count):
        if count == 500:
            park()


def specialized_constructor():
    for count in range(1000):
        Constructed(count)


def recurse(depth):
    return recurse(depth - 1) if depth else park()


def deep_recursion():
    recurse(2000)


def beyond_ascii():
    source = "def größe(): 訓練()\ndef 訓練(): 𠮷()\ndef 𠮷(): park()\ngröße()"
    exec(compile(source, "/データ/é 🐍.py", "exec"), {"park": park})  # noqa: S102


def distant_lines():
    source = "\n" * 70_000 + "x = 1\n" * 300 + "max(1,\n" + "\n" * 300 + "park())"
    exec(compile(source, "<distant>", "exec"), {"park": park})  # noqa: S102


def on_native_thread():
    threading.current_thread().name = "native"
    park()


def renamed():
    thread = threading.current_thread()
    vars(thread)["extra"] = 1
    thread.name = "lädt 数据 🐍"
    park()


class Loader(threading.Thread):
    def run(self):
        self.batches = []
        park()


sys.setrecursionlimit(10_000)
threading.stack_size(64 << 20)
for scene in (
    call_over_several_lines,
    generators,
    throw_into_generator,
    coroutines,
    callbacks,
    comprehension,
    specialized_constructor,
    deep_recursion,
    beyond_ascii,
    distant_lines,
    renamed,
):
    start(scene)
Loader(name="subclass", daemon=True).start()
arrived.acquire()
native_callback = Callback(on_native_thread)
bridges.on_new_thread(native_callback)
arrived.acquire()
finish()
