"""An inference server: uvicorn in front, and an engine process behind a ZeroMQ socket. Also its clients."""

import asyncio
import http.client
import itertools
import multiprocessing
import os
import signal
import time

import uvicorn
import zmq
import zmq.asyncio
from harness import count_primes, ready, run_mode

ENGINE = "tcp://127.0.0.1:5555"
TOO_LARGE = 10**12


def run_engine():
    requests = zmq.Context().socket(zmq.REP)
    requests.bind(ENGINE)
    while True:
        size = int(requests.recv())
        if size >= TOO_LARGE:
            # As the kernel does when memory runs out.
            ready()
            os.kill(os.getpid(), signal.SIGKILL)
        requests.send(b"%d" % count_primes(size))


def serves():
    multiprocessing.get_context("fork").Process(target=run_engine, name="engine").start()
    engine = zmq.asyncio.Context().socket(zmq.REQ)
    engine.connect(ENGINE)
    one_at_a_time = asyncio.Lock()

    async def generate(scope, receive, send):
        async with one_at_a_time:
            await engine.send(scope["query_string"])
            answer = await engine.recv()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": answer})

    # The task that awaits the engine is on no thread's stack, so the mark is on the event loop.
    uvicorn.run(generate, port=8000, lifespan="off", access_log=False, timeout_keep_alive=3600)  # culprit: dead_engine


def dead_engine():
    serves()


def connect():
    connection = http.client.HTTPConnection("127.0.0.1", 8000)
    while True:
        try:
            connection.connect()
            return connection
        except ConnectionRefusedError:
            time.sleep(0.05)


def ask(connection, size):
    connection.request("GET", f"/generate?{size}")
    return connection.getresponse().read()


def busy_client():
    connection = connect()
    for index in itertools.count():
        ask(connection, 20_000)
        if index == 0:
            ready()


def idle_client():
    connection = connect()
    ask(connection, 100)
    ready()
    input()


def client_that_asks_too_much():
    ask(connect(), TOO_LARGE)


run_mode(serves, dead_engine, busy_client, idle_client, client_that_asks_too_much)
