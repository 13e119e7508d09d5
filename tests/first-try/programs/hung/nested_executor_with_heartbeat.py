# Loads shards in a thread pool while a heartbeat file is kept fresh.
# Bug: shard tasks wait for sub-tasks submitted to the same pool.
import pathlib
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

pool = ThreadPoolExecutor(2)


def heartbeat():
    while True:
        pathlib.Path("heartbeat").write_text(str(time.time()))
        time.sleep(1)


def load_shard(index):
    time.sleep(0.3)  # fetch the manifest
    blocks = [pool.submit(zlib.crc32, bytes([index, block])) for block in range(8)]
    return [block.result() for block in blocks]


threading.Thread(target=heartbeat, daemon=True).start()
print("READY", flush=True)
print(list(pool.map(load_shard, range(6))))
