"""PyTorch on one GPU, alone or as ranks that share it. The first argument names the mode."""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

sys.path.insert(0, str(Path(__file__).parents[2] / "software/programs"))
from harness import ready, run_mode

ENDLESS = 2**60


def join():
    """NCCL refuses two ranks on one device of one host, so each claims a host of its own and they talk over sockets."""
    os.environ["NCCL_HOSTID"] = "host" + os.environ["RANK"]
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
    values = torch.ones(1024, device="cuda")
    for _ in range(5):
        dist.all_reduce(values)
    torch.cuda.synchronize()
    return dist.get_rank(), values


def network():
    return torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1)).cuda()


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for step, batch in enumerate(batches):
        optimizer.zero_grad()
        loss = model(batch.cuda(non_blocking=True)).square().mean()
        loss.backward()  # culprit: ddp_rank_runs_out_of_data
        optimizer.step()
        assert loss.item() >= 0  # culprit: ddp_rank_runs_out_of_data
        if step == 2:
            ready()


def trains():
    data = torch.randn(100_000, 512)
    loader = torch.utils.data.DataLoader(data, batch_size=64, num_workers=2, pin_memory=True)
    train(network(), (batch for _ in itertools.count() for batch in loader))


def long_kernels():
    """Nearly all its time goes to waiting for the GPU."""
    matrix = torch.randn(8192, 8192, device="cuda")
    ready()
    while True:
        for _ in range(10):
            product = matrix @ matrix
        product.sum().item()


def reads_behind_endless_kernel():
    total = torch.ones(8, device="cuda").sum()
    torch.cuda._sleep(ENDLESS)
    ready()
    total.item()  # culprit: reads_behind_endless_kernel


def launches_behind_endless_kernel():
    values = torch.ones(8, device="cuda").add_(1)
    torch.cuda._sleep(ENDLESS)
    ready()
    while True:
        values.add_(1)  # culprit: launches_behind_endless_kernel


def polls_endless_kernel():
    done = torch.cuda.Event()
    torch.cuda._sleep(ENDLESS)
    done.record()
    ready()
    while not done.query():  # culprit: polls_endless_kernel
        time.sleep(0.001)  # culprit: polls_endless_kernel


def backward_behind_endless_kernel():
    def stall(gradient):
        torch.cuda._sleep(ENDLESS)
        ready()
        gradient.cpu()  # culprit: backward_behind_endless_kernel

    values = torch.ones(8, device="cuda", requires_grad=True)
    values.register_hook(stall)
    values.sum().backward()


def survives_illegal_address():
    """It catches the error and waits, as a rank does whose peers are still in a collective."""
    import cupy

    cupy.RawKernel('extern "C" __global__ void stray() { *(volatile int *)8 = 1; }', "stray")((1,), (1,), ())
    try:
        cupy.cuda.runtime.deviceSynchronize()
    except cupy.cuda.runtime.CUDARuntimeError:
        ready()
        time.sleep(3600)


def ddp_trains():
    join()
    train(torch.nn.parallel.DistributedDataParallel(network()), itertools.repeat(torch.randn(64, 512)))


def ddp_rank_runs_out_of_data():
    rank, _ = join()
    model = torch.nn.parallel.DistributedDataParallel(network())
    train(model, itertools.repeat(torch.randn(64, 512), 3 if rank == 1 else 4))
    time.sleep(3600)


def rank_sleeps():
    rank, values = join()
    ready()
    if rank == 1:
        time.sleep(3600)  # culprit: rank_sleeps
    dist.all_reduce(values)
    torch.cuda.synchronize()


def rank_is_behind():
    """Every rank waits at one line, and only NCCL's counts tell them apart."""
    rank, values = join()
    ready()
    if rank == 1:
        torch.cuda._sleep(ENDLESS)
    else:
        dist.all_reduce(values)
    torch.cuda.synchronize()  # culprit: rank_is_behind


def rank_is_in_other_group():
    rank, values = join()
    other = dist.new_group(group_desc="metrics")
    dist.all_reduce(values, group=other)
    torch.cuda.synchronize()
    ready()
    dist.all_reduce(values, group=other if rank == 1 else None)
    torch.cuda.synchronize()  # culprit: rank_is_in_other_group


def rank_skips_barrier():
    rank, values = join()
    ready()
    if rank == 1:
        dist.recv(values, src=0)  # culprit: rank_skips_barrier
        torch.cuda.synchronize()  # culprit: rank_skips_barrier
    dist.barrier()


def rank_is_stopped():
    rank, values = join()
    ready()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)  # culprit: rank_is_stopped
    dist.all_reduce(values)
    values.cpu()


run_mode(
    trains,
    long_kernels,
    reads_behind_endless_kernel,
    launches_behind_endless_kernel,
    polls_endless_kernel,
    backward_behind_endless_kernel,
    survives_illegal_address,
    ddp_trains,
    ddp_rank_runs_out_of_data,
    rank_sleeps,
    rank_is_behind,
    rank_is_in_other_group,
    rank_skips_barrier,
    rank_is_stopped,
)
