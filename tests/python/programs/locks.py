"""Threads that wait for each other's locks, ends and results. Each argument names a scene to set up."""

import contextlib
import importlib
import logging
import os
import queue
import signal
import sys
import tempfile
import threading
import time
from concurrent import futures

from witness import ready, symbols

scenes = {}


def scene(function):
    scenes[function.__name__] = function
    return function


def start(name, function, *arguments):
    thread = threading.Thread(target=function, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


def rest():
    threading.Event().wait()


def want(lock):
    with lock:
        pass


def held_by(name, manager):
    """Starts a thread that rests inside the manager's block."""
    inside = threading.Event()

    def hold():
        with manager:
            inside.set()
            rest()

    start(name, hold)
    inside.wait()


def cross(name, first, second):
    meet = threading.Barrier(2)

    def take(outer, inner):
        with outer:
            try:
                meet.wait()
                with inner:
                    pass
            finally:
                pass

    start(f"{name}-1", take, first, second)
    start(f"{name}-2", take, second, first)


@scene
def cycles():
    cross("lock", threading.Lock(), threading.Lock())
    cross("rlock", threading.RLock(), threading.RLock())
    cross("condition", threading.Condition(), threading.Condition(threading.Lock()))


class Account:
    def __init__(self):
        self.guard = threading.Lock()

    def pay(self):
        with self.guard:
            self.audit()

    def audit(self):
        with self.guard:
            pass


@scene
def twice():
    start("twice", Account().pay)


@scene
def wrapped():
    inner, stacked = threading.Lock(), threading.Lock()

    @contextlib.contextmanager
    def generated():
        with inner:
            yield

    held_by("generator", generated())
    start("behind-generator", want, inner)
    inside = threading.Event()

    def stack():
        with contextlib.ExitStack() as entered:
            entered.enter_context(stacked)
            inside.set()
            rest()

    start("stack", stack)
    inside.wait()
    start("behind-stack", want, stacked)


@scene
def joins():
    start("joiner", start("joined", rest).join)
    start("timed-joiner", start("joined-for-a-time", rest).join, 3600)


@scene
def results():
    pool, begun = futures.ThreadPoolExecutor(1, "pool"), threading.Event()
    running = pool.submit(lambda: (begun.set(), rest()))
    begun.wait()
    queued = pool.submit(rest)
    start("result", running.result)
    start("queued", queued.result)
    start("any", futures.wait, [running, queued])
    start("completed", lambda: list(futures.as_completed([running])))
    start("promise", futures.Future().result)


@scene
def starved():
    pool, meet = futures.ThreadPoolExecutor(2, "starved"), threading.Barrier(2)

    def split():
        meet.wait()
        pool.submit(print).result()

    pool.submit(split)
    pool.submit(split).result()


@scene
def imports():
    folder = tempfile.mkdtemp()
    with open(f"{folder}/eager.py", "w") as file:
        file.write("import __main__ as main\nmain.begun.set()\nmain.start('again', main.load, 'eager').join()\n")
    sys.path.insert(0, folder)
    start("importer", load, "eager")
    begun.wait()
    os.remove(f"{folder}/eager.py")
    os.rmdir(folder)


begun = threading.Event()


def load(name):
    importlib.import_module(name)


@scene
def finder():
    inside = threading.Event()

    class Slow:
        def find_spec(name, *_):
            if name == "slow":
                inside.set()
                rest()

    sys.meta_path.insert(0, Slow)
    start("finder", load, "slow")
    inside.wait()
    start("behind-finder", load, "colorsys")


@scene
def abandoned():
    lock, done = threading.RLock(), threading.Event()
    # The waiter starts first, so that it is not given the ident of the owner.
    start("heir", lambda: (done.wait(), want(lock)))
    abandoned.owner = start("careless", lock.acquire)
    abandoned.owner.join()
    done.set()


@scene
def handler():
    class Interrupted(queue.Queue):
        def _put(self, item):
            signal.raise_signal(signal.SIGUSR1)

    def on_signal(number, frame):
        records.put("from the handler")

    records = Interrupted()
    start("listener", records.get)
    signal.signal(signal.SIGUSR1, on_signal)
    records.put("from the program")


def fork_under(lock):
    held_by("stays", lock)
    if os.fork() == 0:
        print("child", os.getpid(), flush=True)
        want(lock)
    os.wait()


@scene
def fork_rlock():
    fork_under(threading.RLock())


@scene
def fork_lock():
    fork_under(threading.Lock())


@scene
def signals():
    """None of these waits has a holder, although each looks as if it had."""

    def gate():
        lock = threading.Lock()
        lock.acquire()
        with lock:
            pass

    def handed_over(lock):
        with lock:
            lock.acquire()

    def release_later(lock):
        time.sleep(3600)
        lock.release()

    start("gate", gate)
    by_thread, by_timer = threading.Lock(), threading.Lock()
    start("releaser", release_later, by_thread)
    start("handed-to-thread", handed_over, by_thread)
    timer = threading.Timer(3600, by_timer.release)
    timer.daemon = True
    timer.start()
    start("handed-to-timer", handed_over, by_timer)

    start("handed-to-callback", handed_over, threading.Lock())

    @contextlib.contextmanager
    def unlocked(lock):
        lock.release()
        yield
        lock.acquire()

    class Unlocked:
        def __init__(self, lock):
            self.lock = lock

        def __enter__(self):
            self.lock.release()

        def __exit__(self, *_):
            self.lock.acquire()

    def lend_through(manager, lock):
        with lock, manager(lock):
            rest()

    for manager in unlocked, Unlocked:
        loaned = threading.Lock()
        lender = start("manager", lend_through, manager, loaned)
        while sys._current_frames()[lender.ident].f_code.co_name != "wait":
            time.sleep(0.001)
        loaned.acquire()
        start(f"behind-{manager.__name__}", want, loaned)

    lent, taken, free = threading.Lock(), threading.Event(), threading.Event()

    def lend():
        with lent:
            lent.release()
            free.set()
            taken.wait()
            lent.acquire()

    start("lender", lend)
    free.wait()
    lent.acquire()
    taken.set()

    condition, waiting = threading.Condition(threading.Lock()), threading.Event()

    def await_condition():
        with condition:
            waiting.set()
            condition.wait()

    start("awaits-condition", await_condition)
    waiting.wait()
    condition.acquire()
    start("behind-condition", want, condition)
    start("consumer", queue.Queue().get)
    start("semaphore", threading.Semaphore(0).acquire)


@scene
def backing_off():
    first, second, meet = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def take(outer, inner):
        with outer:
            meet.wait()
            inner.acquire(timeout=3600)

    start("backs-off", take, first, second)
    start("insists", lambda: cross_once(second, first, meet))
    time.sleep(3600)


def cross_once(outer, inner, meet):
    with outer:
        meet.wait()
        want(inner)


@scene
def by_hand():
    meet = threading.Barrier(2)

    def take(outer, inner):
        outer.acquire()
        try:
            meet.wait()
            inner.acquire()
        finally:
            outer.release()

    first, second = threading.Lock(), threading.Lock()
    start("other", take, first, second)
    take(second, first)


@scene
def logs_under_lock():
    meet, log = threading.Barrier(2), logging.getLogger(__name__)

    class Model:
        def __init__(self):
            self.lock = threading.RLock()

        def __repr__(self):
            meet.wait()
            with self.lock:
                return "model"

        def update(self):
            with self.lock:
                meet.wait()
                log.warning("updated")

    logging.basicConfig()
    model = Model()
    start("updater", model.update)
    log.warning("%r", model)


@scene
def paced_futures():
    """Only one worker ends tasks, so that each wait lasts long enough to be read."""
    pool = futures.ThreadPoolExecutor(4)
    tasks = [pool.submit(rest) for _ in range(3)]
    tasks += [pool.submit(time.sleep, 0.8) for _ in range(400)]
    for _ in futures.as_completed(tasks):
        pass


ready(*symbols())
for name in sys.argv[1:]:
    scenes[name]()
rest()
