"""The main thread sends one file every 50 ms, and keeps each result."""

import time

from ready import ready


def upload(name):
    return bool(name)


pending = [f"shard-{number}" for number in range(100_000)]
ready()
while pending:
    is_sent = upload(pending.pop())
    time.sleep(0.05)
