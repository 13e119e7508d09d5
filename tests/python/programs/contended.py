"""Threads and tasks that wait for each other all the time, and always get on."""

import asyncio
import queue
import random
import threading
import time
from concurrent import futures

from witness import ready

locks = [threading.Lock(), threading.RLock(), threading.Lock(), threading.Condition()]
brief = threading.RLock()
pool, items = futures.ThreadPoolExecutor(2), queue.Queue(1)


def transfer():
    first, second = sorted(random.sample(range(len(locks)), 2))
    with locks[first], locks[second]:
        time.sleep(0.002)


def delegate():
    pool.submit(transfer).result()
    helper = threading.Thread(target=transfer)
    helper.start()
    helper.join()


def take_briefly():
    with brief:
        time.sleep(0.0001)


def churn():
    """The holder of a lock is then often gone by the time that it is looked for."""
    helper = threading.Thread(target=take_briefly)
    helper.start()
    helper.join()


def repeat(function, *arguments):
    while True:
        function(*arguments)


async def swap(guards):
    first, second = sorted(random.sample(range(len(guards)), 2))
    async with guards[first], guards[second]:
        await asyncio.create_task(asyncio.sleep(0.002))


async def main():
    guards = [asyncio.Lock() for _ in range(3)]
    ready()
    while True:
        await asyncio.gather(*(swap(guards) for _ in range(6)))


jobs = [(transfer,), (delegate,)] * 2 + [(churn,)] * 8
for job in [*jobs, (items.put, 0), (lambda: (items.get(), transfer()),)]:
    threading.Thread(target=repeat, args=job, daemon=True).start()
asyncio.run(main())
