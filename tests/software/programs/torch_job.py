"""PyTorch jobs with gloo. Most run under torchrun."""

import itertools
import queue
import socket
import threading
import time
import urllib.request

import torch
import torch.distributed as dist
from harness import ready, run_mode
from torch.utils.data import DataLoader, Dataset


class Noise(Dataset):
    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        return torch.randn(256)


class RemoteShards(Noise):
    def __getitem__(self, index):
        if index == 9:
            ready()
            urllib.request.urlopen(f"http://127.0.0.1:8000/shards/{index}")  # culprit: loader_on_silent_socket
        return super().__getitem__(index)


def make_model():
    return torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))


def trains():
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(make_model())
    for step, batch in enumerate(DataLoader(Noise(), batch_size=32, num_workers=1)):
        model.zero_grad()
        model(batch).square().mean().backward()
        if step == 2:
            ready()


def one_rank_evaluates():
    dist.init_process_group("gloo")
    model = make_model()
    ready()
    if dist.get_rank() == 0:
        with torch.no_grad():
            print(sum(model(batch).sum() for batch in DataLoader(Noise(), batch_size=4)))
    dist.barrier()


def idle_server():
    """Rank 0 awaits requests, and the others wait for it to broadcast one."""
    import uvicorn

    dist.init_process_group("gloo")
    model, prompt = make_model(), torch.zeros(256)

    def generate():
        dist.broadcast(prompt, src=0)
        return model(prompt).item()

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": str(generate()).encode()})

    class Server(uvicorn.Server):
        async def main_loop(self):
            ready()
            await super().main_loop()

    if dist.get_rank() == 0:
        Server(uvicorn.Config(app, port=8000, lifespan="off")).run()
    else:
        ready()
        while True:
            generate()


def other_group():
    """Rank 2 skips the first reduction of a step, and so waits in the second, which is another group's."""
    dist.init_process_group("gloo")
    tensor_parallel, data_parallel = dist.new_group(), dist.new_group()
    for step in itertools.count():
        loss = torch.tensor(float("nan") if (step, dist.get_rank()) == (3, 2) else 1.0)
        if step == 3:
            ready()
        if loss.isfinite():
            dist.all_reduce(loss, group=tensor_parallel)
        dist.all_reduce(torch.ones(8), group=data_parallel)  # culprit: other_group


def upload(checkpoints):
    while True:
        checkpoint = checkpoints.get()  # culprit: rank_stuck_exiting
        torch.save(checkpoint, "uploaded.pt")


def rank_stuck_exiting():
    """Rank 1 raises, but cannot exit while its uploader lives, so torchrun never hears of it."""
    dist.init_process_group("gloo")
    if dist.get_rank() == 1:
        threading.Thread(target=upload, args=[queue.Queue()], name="uploader").start()
        # Unlike atexit's functions, this one runs before the interpreter waits for threads.
        threading._register_atexit(ready)
        raise RuntimeError("the loss is not finite")
    ready()
    dist.all_reduce(torch.ones(8))


def loader_on_silent_socket():
    with socket.create_server(("127.0.0.1", 8000)):
        for step, batch in enumerate(DataLoader(RemoteShards(), batch_size=4, num_workers=2)):
            batch.sum()
            if step == 1:
                ready()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def join(rank):
    # A rank that is refused tries again a second later, which would be progress.
    while rank > 0 and not is_listening(29500):
        time.sleep(0.01)
    ready()
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=3)  # culprit: missing_rank


def missing_rank():
    torch.multiprocessing.start_processes(join, nprocs=2, start_method="fork")


run_mode(
    trains, one_rank_evaluates, idle_server, other_group, rank_stuck_exiting, loader_on_silent_socket, missing_rank
)
