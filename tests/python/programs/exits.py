"""Ends in the way that the argument names, and is then held up."""

import atexit
import os
import sys
import threading

from witness import park, ready


def upload():
    threading.main_thread().join()
    ready()
    threading.Event().wait(3600)


def flush():
    ready()
    park()


def train():
    raise LookupError("a secret")  # the uncaught exception


if sys.argv[1] == "thread":
    threading.Thread(target=park, daemon=True).start()
    threading.Thread(target=upload, name="uploader").start()
    train()
elif sys.argv[1] == "handler":
    atexit.register(flush)
    train()
elif sys.argv[1] == "rank":
    from mpi4py import MPI

    ready(MPI.COMM_WORLD.rank, os.getpid())
    if MPI.COMM_WORLD.rank == 1:
        train()
    MPI.COMM_WORLD.Barrier()
elif sys.argv[1] == "caught":
    atexit.register(flush)

    def run_test():
        try:
            train()
        except LookupError:
            sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()

    run_test()
