"""asyncio programs, stuck and not. The first argument names one, and a second makes it run on uvloop."""

import asyncio
import concurrent.futures
import contextlib
import socket
import sys
import threading
import time

from witness import ready, symbols

kept = []


def start(name, coroutine):
    kept.append(asyncio.get_running_loop().create_task(coroutine, name=name))
    return kept[-1]


async def settle():
    """Lets every task run as far as it can, and then says so."""
    for _ in range(20):
        await asyncio.sleep(0)
    ready(*symbols())


async def rest():
    await asyncio.Event().wait()


async def listen():
    kept.append(await asyncio.start_unix_server(lambda *_: None, sock=bound()))


def bound():
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("")
    return listener


async def take(outer, inner):
    async with outer:
        await asyncio.sleep(0)
        async with inner:  # the second lock
            pass


def cross(make=asyncio.Lock):
    cache, schedule = make(), make()
    return start("one", take(cache, schedule)), start("other", take(schedule, cache))


async def hold(manager):
    async with manager:
        await rest()


async def consume(inbox):
    await fetch(inbox)


async def fetch(inbox):
    await inbox.get()  # the queue


async def lines():
    await asyncio.sleep(3600)
    yield


async def iterate():
    async for _ in lines():
        pass


async def call(function, *arguments):
    await function(*arguments)


async def await_condition(condition):
    async with condition:
        await condition.wait()


async def kinds():
    """An idle server with a task in each kind of wait."""
    await listen()
    loop, inbox, lock, permits = asyncio.get_running_loop(), asyncio.Queue(), asyncio.Lock(), asyncio.Semaphore(1)
    consumers = [start(f"consumer-{number}", consume(inbox)) for number in range(5)]
    holder = start("holder", hold(lock))
    start("behind-lock", hold(lock))

    @contextlib.asynccontextmanager
    async def permitted():
        async with permits:
            yield

    start("permitted", hold(permitted()))
    start("behind-semaphore", hold(permits))
    start("signalled", call(asyncio.Semaphore(0).acquire))
    start("condition", await_condition(asyncio.Condition()))
    start("generator", iterate())
    start("gathers", call(asyncio.gather, holder, *consumers))
    start("waits", call(asyncio.wait, [holder]))
    start("shields", call(asyncio.shield, holder))
    start("times", call(asyncio.wait_for, holder, 3600))
    start("promised", call(loop.create_future))
    kept.extend(socket.socketpair())
    kept.append(await asyncio.open_connection(sock=kept[-1]))
    start("reader", call(kept[-1][0].readline))
    kept.append(asyncio.tasks._PyTask(fetch(inbox), name="in-python"))
    await start("done", asyncio.sleep(0))
    await settle()
    await rest()


async def hands_to_pool():
    def compute():
        ready()
        while True:
            sum(range(10**5))
            time.sleep(0.005)

    await asyncio.get_running_loop().run_in_executor(concurrent.futures.ThreadPoolExecutor(1, "pool"), compute)


async def cycle():
    await listen()
    both = asyncio.gather(*cross())
    await settle()
    await both


async def awaits_all_tasks():
    await listen()
    start("announcer", settle())
    await asyncio.gather(*asyncio.all_tasks())


async def cycle_until_told():
    """A line of input ends the loop, and the program then computes."""
    cross()
    told = asyncio.Event()
    asyncio.get_running_loop().add_reader(0, told.set)
    await settle()
    await told.wait()


async def parent_and_child():
    lock = asyncio.Lock()
    async with lock:
        child = start("child", hold(lock))
        await settle()
        await child


async def timed_cycle():
    start("ready", settle())
    await asyncio.wait_for(asyncio.gather(*cross()), 3600)


async def grouped_cycle():
    lock = asyncio.Lock()
    async with lock, asyncio.TaskGroup() as group:
        group.create_task(hold(lock), name="member")
        await settle()


async def grouped_cycle_with_timeout():
    async with asyncio.timeout(3600):
        await grouped_cycle()


async def child_process():
    child = await asyncio.create_subprocess_exec("sleep", "3600", stdout=asyncio.subprocess.PIPE)
    start("reader", call(child.stdout.read))
    await settle()
    await child.wait()


async def supervised_cycle():
    one, _ = cross()
    await settle()
    await asyncio.sleep(3600)
    one.cancel()


async def handed_over():
    async def release_later(lock):
        await asyncio.sleep(3600)
        lock.release()

    lock = asyncio.Lock()
    start("releaser", release_later(lock))
    start("ready", settle())
    await take(lock, lock)


async def released_by_timer():
    lock = asyncio.Lock()
    asyncio.get_running_loop().call_later(3600, lock.release)
    start("bystander", rest())
    start("ready", settle())
    await take(lock, lock)


async def permits_cycle():
    await listen()
    permits = asyncio.Semaphore(2)
    both = asyncio.gather(take(permits, permits), take(permits, permits))
    await settle()
    await both


async def leaked():
    async def fail(permits):
        await permits.acquire()
        if not kept:
            permits.release()

    await listen()
    permits = asyncio.Semaphore(1)
    await fail(permits)
    start("starved", fail(permits))
    await settle()
    await rest()


async def unfed():
    consumer = start("consumer", consume(asyncio.Queue()))
    await settle()
    await consumer


async def sleeps():
    await settle()
    await asyncio.sleep(3600)


async def paced():
    await settle()
    for _step in range(10**9):
        await asyncio.sleep(0.05)


async def polls():
    await settle()
    while not kept:
        await asyncio.sleep(0.05)


async def blocks():
    async def load():
        await settle()
        time.sleep(3600)  # noqa: ASYNC251

    await listen()
    start("loader", load())
    await rest()


async def awaits_own_loop():
    await settle()
    asyncio.run_coroutine_threadsafe(rest(), asyncio.get_running_loop()).result()


async def lock_across_await():
    async def use():
        with lock:
            await rest()

    lock = threading.Lock()
    start("first", use())
    await settle()
    await use()


async def undrained():
    outbox = asyncio.Queue(1)
    outbox.put_nowait(1)
    await settle()
    await outbox.put(2)


async def unfinished():
    jobs = asyncio.Queue()
    jobs.put_nowait(1)
    start("consumer", consume(jobs))
    await settle()
    await jobs.join()


async def oddly_named():
    start("<marquee>\x1b[2J", consume(asyncio.Queue()))
    await settle()
    await rest()


async def crowd():
    await listen()
    inbox = asyncio.Queue()
    cross()
    for number in range(int(sys.argv[2])):
        start(f"consumer-{number}", consume(inbox))
    await settle()
    await rest()


if sys.argv[2:] == ["uvloop"]:
    import uvloop

    uvloop.run(globals()[sys.argv[1]]())
else:
    asyncio.run(globals()[sys.argv[1]]())
while sys.argv[1] == "cycle_until_told":
    sum(range(10**5))
