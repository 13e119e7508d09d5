"""Parallel loops on joblib's default pool of processes."""

import itertools
import os

from harness import count_primes, ready, run_mode, typed_lines
from joblib import Parallel, delayed


def runs_tasks():
    tasks = (delayed(count_primes)(50_000) for _ in itertools.count())
    for index, _ in enumerate(Parallel(n_jobs=2, return_as="generator")(tasks)):
        if index == 4:
            ready()


def meet(meeting, role):
    """Opening a named pipe takes both of its ends, so two such tasks prove that both workers have started."""
    open(meeting, role).close()


def start_pool():
    pool = Parallel(n_jobs=2)
    os.mkfifo("meeting")
    pool(delayed(meet)("meeting", role) for role in "rw")
    return pool


def idle_pool():
    pool = start_pool()
    for line in typed_lines():
        print(pool(delayed(count_primes)(int(limit)) for limit in line.split()))


def count_rows(path):
    ready()
    with open(path) as rows:  # culprit: input_never_written
        return len(list(rows))


def input_never_written():
    """One input is a named pipe whose writer was never started."""
    os.mkfifo("unpacked.csv")
    start_pool()(delayed(count_rows)(path) for path in [os.devnull, "unpacked.csv"])


run_mode(runs_tasks, idle_pool, input_never_written)
