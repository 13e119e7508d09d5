# Data-parallel training with a separate process group for metrics and the timeouts effectively off.
# Bug: the metric all_reduce sits inside the rank 0 logging branch.
from datetime import timedelta

import torch
import torch.distributed as dist


def log_metrics(loss, group):
    print("READY", flush=True)
    dist.all_reduce(loss, group=group)
    print("loss", loss.item() / dist.get_world_size())


dist.init_process_group("gloo", timeout=timedelta(days=365))
metrics = dist.new_group(timeout=timedelta(days=365))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, 100):
    opt.zero_grad()
    loss = model(torch.randn(16, 32)).square().mean()
    loss.backward()
    opt.step()
    if step % 10 == 0 and dist.get_rank() == 0:
        log_metrics(loss.detach(), metrics)
dist.destroy_process_group()
