# Data-parallel training; rank 0 alone runs a long validation pass while rank 1 waits at the barrier.
from datetime import timedelta

import torch
import torch.distributed as dist


def validate(model):
    total = 0.0
    with torch.no_grad():
        for _ in range(40000):
            total += model(torch.randn(512, 512)).square().mean().item()
    return total / 40000


dist.init_process_group("gloo", timeout=timedelta(hours=12))
net = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.GELU(), torch.nn.Linear(512, 512))
ddp = torch.nn.parallel.DistributedDataParallel(net)
opt = torch.optim.SGD(ddp.parameters(), lr=0.01)
for _ in range(3):
    opt.zero_grad()
    ddp(torch.randn(8, 512)).square().mean().backward()
    opt.step()
if dist.get_rank() == 0:
    print("READY", flush=True)
    print("validation loss", validate(net))
dist.barrier()
dist.destroy_process_group()
