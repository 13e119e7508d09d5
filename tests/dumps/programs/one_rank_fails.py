"""Rank 1 fails in `load`, in the way that the argument names. The others fail in their collective as a result."""

import os
import signal
import sys

import torch
import torch.distributed as dist


def load(how):
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "c10":
        torch.ones(2, 3) @ torch.ones(2, 3)
    raise KeyError("label")


dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    load(sys.argv[1])
dist.all_reduce(torch.ones(4))
