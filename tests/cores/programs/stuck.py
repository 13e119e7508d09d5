"""Two threads take two locks in opposite orders, beside an event loop whose tasks wait. It sets its own rank."""

import asyncio
import os
import sys
import threading

os.environ.update(RANK="5", WORLD_SIZE="8")
first, second = threading.RLock(), threading.RLock()
together = threading.Barrier(3)
step = 41


def take_both(one, other):
    with one:
        together.wait()
        with other:
            pass


async def consume(queue):
    together.wait()
    await queue.get()


async def serve():
    await asyncio.create_task(consume(asyncio.Queue()), name="consumer")


threading.Thread(target=take_both, args=(first, second), name="forwards").start()
threading.Thread(target=take_both, args=(second, first), name="backwards").start()
threading.Thread(target=asyncio.run, args=(serve(),), name="loop").start()
print("ready", flush=True)
sys.stdin.read()
