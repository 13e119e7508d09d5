"""One rank of a training job, with four loader workers. A sleep stands for a step's time on a GPU."""

import threading
import time

import torch
import torch.distributed as dist
from harness import ready, run_mode
from torch.utils.data import DataLoader, Dataset

STUCK_RANK = 5


class Noise(Dataset):
    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.randn(256)


def train(hangs: bool) -> None:
    dist.init_process_group("gloo")
    for step, batch in enumerate(DataLoader(Noise(), batch_size=8, num_workers=4)):
        time.sleep(0.5)
        if step == 2:
            ready()
            if hangs and dist.get_rank() == STUCK_RANK:
                threading.Event().wait()
        dist.all_reduce(batch.sum())


def trains() -> None:
    train(hangs=False)


def hangs() -> None:
    train(hangs=True)


run_mode(trains, hangs)
