"""Rank 1's data loader is stuck on a file, so that rank never joins the others' all_reduce."""

import os
import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


class Shards(Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        if os.environ["RANK"] == "1":
            shard = os.open(sys.argv[1], os.O_RDWR)
            os.write(1, f"ready loader {os.getpid()}\n".encode())
            os.read(shard, 1)
        return torch.ones(4)


def step(batch):
    os.write(1, f"ready {dist.get_rank()} {os.getpid()}\n".encode())
    dist.all_reduce(batch)  # reduces


dist.init_process_group("gloo")
for batch in DataLoader(Shards(), num_workers=1):
    step(batch)
