"""A Jupyter kernel, a front end that pings its heartbeat, and the functions that the cells call."""

import json
import os
import queue
import sys
import threading
import time

from harness import count_primes, ready, run_mode
from jupyter_client import BlockingKernelClient

CONNECTION = {
    "ip": "127.0.0.1",
    "transport": "tcp",
    "key": "",
    "shell_port": 9001,
    "iopub_port": 9002,
    "stdin_port": 9003,
    "control_port": 9004,
    "hb_port": 9005,
}


def kernel():
    with open("kernel.json", "w") as file:
        json.dump(CONNECTION, file)
    os.execv(sys.executable, [sys.executable, "-m", "ipykernel_launcher", "-f", "kernel.json"])


def cell_hangs():
    kernel()


def compute():
    ready()
    return count_primes(10**12)


def load_table():
    """The reader raises before it puts anything."""
    rows = queue.Queue()
    reader = threading.Thread(target=lambda: rows.put(os.stat("absent.csv")))
    reader.start()
    reader.join()
    ready()
    return rows.get()  # culprit: cell_hangs


def connect():
    client = BlockingKernelClient()
    client.load_connection_info(CONNECTION)
    client.start_channels(hb=False)
    client.execute("import ipykernel_job", reply=True)
    return client


def ping_for_ever(client):
    heartbeat = client.connect_hb()
    while True:
        heartbeat.send(b"ping")
        heartbeat.recv()
        time.sleep(0.1)


def busy_client():
    client = connect()
    client.execute("ipykernel_job.compute()")
    ping_for_ever(client)


def idle_client():
    client = connect()
    ready()
    ping_for_ever(client)


def client_that_loads_a_table():
    client = connect()
    client.execute("ipykernel_job.load_table()")
    ping_for_ever(client)


if __name__ == "__main__":
    run_mode(kernel, cell_hangs, busy_client, idle_client, client_that_loads_a_table)
