"""Ranks that `mp.spawn` starts, and that no variable of the environment numbers. The first argument names the mode."""

import os
import sys
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def announce(rank):
    os.write(1, f"ready {rank} {os.getpid()}\n".encode())


def stages(rank):
    """Ranks 1 to 3 receive in a ring, and rank 0 only waits for them."""
    pipeline = dist.new_group([1, 2, 3], group_desc="pipeline")
    tensor = torch.ones(4)
    if rank in (1, 2):
        (dist.send if rank == 1 else dist.recv)(tensor, 3 - rank)
    dist.barrier()
    announce(rank)
    if rank == 0:
        dist.broadcast(tensor, src=2)
    elif rank == 1:
        dist.recv(tensor, group=pipeline, group_src=1, tag=9)
    else:
        dist.recv(tensor, src=rank % 3 + 1, group=pipeline, tag=9)


def evaluates(rank):
    """The sends of ranks 0 and 1 must not make their collective seem another than that of rank 2."""
    tensor = torch.ones(4)
    if rank < 2:
        (dist.send if rank == 0 else dist.recv)(tensor, 1 - rank)
    for _ in range(6):
        dist.all_reduce(tensor)
    announce(rank)
    if rank == 3:
        time.sleep(3600)
    dist.all_reduce(tensor)


def overlaps(rank):
    """Two pairs, of which one trains and one reduces asynchronously. The second rank of each stays away."""
    groups = [dist.new_group([0, 1], group_desc="replicas"), dist.new_group([2, 3], group_desc="metrics")]
    if rank < 2:
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1), process_group=groups[0])
        loss = model(torch.ones(4)).sum()
    announce(rank)
    if rank == 0:
        loss.backward()
    elif rank == 2:
        dist.all_reduce(torch.ones(4), group=groups[1], async_op=True).wait()
    time.sleep(3600)


def run(rank, mode):
    if mode == "absent":
        announce(rank)
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=4)
    globals()[mode](rank)


if __name__ == "__main__":
    mp.start_processes(run, sys.argv[1:], nprocs=3 if sys.argv[1] == "absent" else 4, start_method="fork")
