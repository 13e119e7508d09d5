"""Joins three children before it takes their large results. One has the queue's write lock, and two wait for that."""

import multiprocessing
import sys

context = multiprocessing.get_context("fork")
results = getattr(context, sys.argv[1])()
children = [context.Process(target=results.put, args=(bytes(1 << 20),)) for _ in range(3)]
for child in children:
    child.start()
print("ready", flush=True)
for child in children:
    child.join()
