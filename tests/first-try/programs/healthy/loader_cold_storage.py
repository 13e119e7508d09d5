# Training starved by DataLoader workers whose samples come from slow storage, several seconds each.
import time

import torch
from torch.utils.data import DataLoader, Dataset


class Scans(Dataset):
    def __len__(self):
        return 128

    def __getitem__(self, index):
        time.sleep(0.01 if index < 8 else 4.0)  # the first few are cached
        return torch.randn(64)


torch.set_num_threads(1)
weights = torch.zeros(64, requires_grad=True)
for step, batch in enumerate(DataLoader(Scans(), batch_size=4, num_workers=2)):
    (batch @ weights - 1).square().mean().backward()
    with torch.no_grad():
        weights -= 0.01 * weights.grad
    weights.grad = None
    if step == 1:
        print("READY", flush=True)
