"""Two PyTorch ranks, of which rank 1 never joins the all_reduce.

The arguments are the rank, a file to meet in, and the size of PyTorch's thread pool.
"""

import os
import sys

import torch
import torch.distributed as dist
from witness import park, ready


def train_step(gradients):
    ready(os.getpid())
    dist.all_reduce(gradients)  # hangs here


rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
if rank == 0:
    torch.set_num_threads(int(sys.argv[3]))
    torch.ones(1 << 22).sum()
    train_step(torch.ones(4))
park()
