"""A client with a local dask cluster: the scheduler in a thread, and a worker process under a nanny."""

import itertools

from distributed import Client, Lock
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


if __name__ == "__main__":
    run_mode(runs_tasks, idle_cluster, task_wants_clients_lock)
