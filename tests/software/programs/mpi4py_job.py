"""Jobs of three ranks with mpi4py."""

import atexit
import socket
import time

from harness import count_primes, ready, run_mode
from mpi4py import MPI

world = MPI.COMM_WORLD
WORK, RESULT = 1, 2


def reduces():
    ready()
    while True:
        world.allreduce(count_primes(2000 + world.rank))


def idle_server():
    """Rank 0 awaits a client, and the others spin in a broadcast."""
    listener = socket.create_server(("127.0.0.1", 8000)) if world.rank == 0 else None
    ready()
    while True:
        request = listener.accept()[0].recv(16) if listener else None
        world.reduce(count_primes(int(world.bcast(request))))


def rank_raises():
    """Rank 1 has no shard. It raises, and waits in MPI_Finalize for the others, which wait for it."""
    limits = {0: 100, 2: 300}
    atexit.register(ready)
    primes = count_primes(limits[world.rank])
    ready()
    world.allreduce(primes)


def collect_result():
    while not world.iprobe(tag=RESULT):
        time.sleep(0.01)
    return world.recv(tag=RESULT)


def polls_wrong_tag():
    if world.rank == 0:
        ready()
        collect_result()  # culprit: polls_wrong_tag
    else:
        world.send(count_primes(100), dest=0, tag=WORK)
        ready()
    world.barrier()


def spins_on_test():
    if world.rank == 0:
        request = world.irecv(source=1, tag=RESULT)
        ready()
        turns = 0
        while not request.test()[0]:  # culprit: spins_on_test
            turns += 1
    else:
        ready()
    world.barrier()


def works_between_tests():
    """Rank 0 has work of its own, and looks for an order to stop now and then."""
    if world.rank == 0:
        request = world.irecv(source=1, tag=RESULT)
        ready()
        while not request.test()[0]:
            count_primes(2000)
    else:
        ready()
    world.barrier()


def waits_in_each_step():
    """Ranks 0 and 2 spend nearly all their time in tests, but their steps go on."""
    ready()
    for step in range(10**9):
        if world.rank == 1:
            time.sleep(0.1)
            world.send(step, dest=0)
            world.send(step, dest=2)
        else:
            request = world.irecv(source=1)
            while not request.test()[0]:
                pass


run_mode(reduces, idle_server, rank_raises, polls_wrong_tag, spins_on_test, works_between_tests, waits_in_each_step)
