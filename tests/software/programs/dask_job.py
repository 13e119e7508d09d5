"""A client with a local dask cluster: the scheduler in a thread, and a worker process under a nanny."""

import itertools
import time

import dask
from distributed import Client, Lock, as_completed
from harness import count_primes, ready, run_mode, typed_lines


def connect():
    return Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)


def runs_tasks():
    client = connect()
    for batch in itertools.count():
        client.gather(client.map(count_primes, [50_000] * 2, pure=False))
        if batch == 0:
            ready()


def idle_cluster():
    client = connect()
    client.submit(count_primes, 100).result()
    for line in typed_lines():
        print(client.submit(count_primes, int(line)).result())


def append_row(lock):
    ready()
    with lock, open("table.csv", "a") as table:  # culprit: task_wants_clients_lock
        print(count_primes(100), file=table)


def task_wants_clients_lock():
    client = connect()
    with Lock("table"):
        client.submit(append_row, Lock("table")).result()


def fetch_row():
    ready()
    time.sleep(86400)  # culprit: threaded_task_sleeps


def threaded_task_sleeps():
    """Without a client, dask runs tasks on threads of this process."""
    dask.delayed(fetch_row)().compute()


def no_worker_has_a_gpu():
    task = connect().submit(count_primes, 100, resources={"GPU": 1})
    ready()
    for done in as_completed([task]):  # culprit: no_worker_has_a_gpu
        print(done.result())


if __name__ == "__main__":
    run_mode(runs_tasks, idle_cluster, task_wants_clients_lock, threaded_task_sleeps, no_worker_has_a_gpu)
