"""Trains on shards from shard_server.py. One rank's data loader waits for a reply, and the other ranks wait for it."""

from urllib.request import urlopen

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Shards(Dataset):
    def __len__(self) -> int:
        return 300

    def __getitem__(self, index: int) -> torch.Tensor:
        with urlopen(f"http://127.0.0.1:8642/shards/{index}") as reply:
            return torch.tensor(list(reply.read()), dtype=torch.float32)


def train() -> None:
    shards, model = Shards(), torch.nn.Linear(16, 1, bias=False)
    loader = DataLoader(shards, sampler=DistributedSampler(shards, shuffle=False), num_workers=1)
    for step, batch in enumerate(loader):
        model.zero_grad()
        model(batch).square().mean().backward()
        dist.all_reduce(model.weight.grad)
        model.weight.data -= 1e-4 * model.weight.grad
        if dist.get_rank() == 0:
            print(f"step {step}", flush=True)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train()
