"""Two consumers get one stop mark between them."""

import queue
import threading

from ready import ready


def consume(tasks):
    while tasks.get() is not None:  # culprit
        pass


tasks = queue.Queue()
consumers = [threading.Thread(target=consume, args=(tasks,)) for _ in range(2)]
for consumer in consumers:
    consumer.start()
tasks.put(None)
ready()
for consumer in consumers:
    consumer.join()
