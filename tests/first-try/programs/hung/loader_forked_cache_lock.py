# A dataset with a locked cache that a background thread warms.
# Bug: DataLoader forks its workers while that thread holds the lock.
import threading
import time

import torch
from torch.utils.data import DataLoader, Dataset


class Cached(Dataset):
    def __init__(self):
        self.lock, self.cache = threading.Lock(), {}
        self.warming = threading.Event()

    def warm(self):
        with self.lock:
            self.warming.set()
            for index in range(20):
                time.sleep(0.1)
                self.cache[index] = [float(index)] * 8

    def __len__(self):
        return 256

    def __getitem__(self, index):
        with self.lock:
            return torch.tensor(self.cache.get(index, [0.0] * 8))


data = Cached()
loader = DataLoader(data, batch_size=8, num_workers=2, multiprocessing_context="fork")
thread = threading.Thread(target=data.warm)
thread.start()
data.warming.wait()
batches = iter(loader)
thread.join()
print("READY", flush=True)
for batch in batches:
    print(batch.mean())
