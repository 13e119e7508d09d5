"""Rank 1 has one batch fewer, so rank 0's last all_reduce has no partner. The argument is a file to meet in."""

import os
import signal
import sys

import torch
import torch.distributed as dist
from ready import ready

child = os.fork()
rank = 0 if child else 1
dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=2)
for batch in range(3 - rank):
    loss = torch.ones(4)
    if batch == 2:
        ready()
    dist.all_reduce(loss)  # culprit
signal.pause()
