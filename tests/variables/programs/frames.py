"""Holds variables of each kind in the mode that its argument names. Each secret contains `hunter`."""

# The variables are there for hangprobe to read.
# ruff: noqa: F841

import argparse
import collections
import ctypes
import dataclasses
import enum
import os
import pathlib
import sys
import time

ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))


def ready():
    print("ready", flush=True)


def wait():
    ready()
    os.read(0, 1)


class Phase(enum.IntEnum):
    WARM = 3


@dataclasses.dataclass
class Config:
    seed: int = 7
    api_key: str = "hunter1"


class Trainer:
    def __init__(self):
        self.epoch, self.name, self.helper, self._hooks = 4, "run-in-progress", object(), {}
        self.config = Config()

    def fit(self, limit, *rest, rate=0.5, **options):
        nothing, flag, large, loss = None, True, -(2**100), float("nan")
        path, phase, data = pathlib.Path("/data") / "shard", Phase.WARM, b"raw"
        short, long, table = (1, "a"), list(range(100)), {"a": [1], 2: None}
        text, markup = "x" * 5000, "</script><b>\x1b[2J\n"
        ring = []
        ring.append(ring)
        hf_token, PASSWORD, num_tokens = "hunter2", 271828182845, 512
        url = "postgres://me:hunter3@db:5432/jobs?sslkey=hunter4"
        headers, argv = {"Authorization": "hunter5"}, ["--secret", "hunter6", "--key=hunter7"]
        flags = argparse.Namespace(wandbKey="hunter8", batch=32)
        login = collections.namedtuple("Login", "user password")("me", "hunter13")

        def closure():
            return limit

        wait()


def login(word, greeting):
    wait()


def passes_on():
    """A secret reaches other frames under other names, and in parts."""
    import http.server
    import threading
    import urllib.request

    class Silent(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            login(password, f"hello {password}!")

    password = "hunter9-of-old"
    name, value = "SERVICE_TOKEN", "hunter10"
    server = http.server.HTTPServer(("127.0.0.1", 0), Silent)
    threading.Thread(target=server.handle_request).start()
    url = f"http://127.0.0.1:{server.server_port}/shards/7?sig=hunter11&se=hunter12"
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url)


def arrays():
    import numpy
    import torch

    grid, count, norm = numpy.zeros((3, 5), "float32"), numpy.int64(-9), numpy.float32(0.1)
    batch, scalar = torch.ones(2, 16, dtype=torch.bfloat16), torch.tensor(4)
    wide, weight = torch.empty(1, 2, 3, 1, 2, 3, device="meta"), torch.nn.Linear(4, 2).weight
    wait()


def counts():
    ready()
    i, twice, fixed = 1000, 2000, 42
    while True:
        i += 1
        twice = 2 * i


def ticks():
    ready()
    left = 10**6
    while True:
        left -= 1
        time.sleep(0.01)


def rank():
    from collectives import all_reduce

    me = int(os.environ["PMI_RANK"])
    step, loss, shard, even = 6 if me == 2 else 5, float("nan") if me == 1 else me / 7, f"part-{me}", me % 2
    all_reduce()


setting = "of the module"
if sys.argv[1] == "kinds":
    Trainer().fit(10, 11, extra=12)
globals()[sys.argv[1]]()
