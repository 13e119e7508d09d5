"""Rank 0 is nearly always in all_reduce, since rank 1 loads its data slowly. The argument is a file to meet in."""

import os
import sys
import time

import torch
import torch.distributed as dist
from ready import ready

child = os.fork()
rank = 0 if child else 1
dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=2)
gradients = torch.zeros(4)
dist.all_reduce(gradients)
if rank == 0:
    ready()
while True:
    time.sleep(0.1 * rank)
    dist.all_reduce(gradients)
