"""Looks in turn for two files that nobody writes."""

import os
import time

from ready import ready

missing = ["shard-0", "shard-1"]
ready()
while missing:
    for name in missing:
        if os.path.exists(name):
            missing.remove(name)
        time.sleep(0.15)  # culprit
