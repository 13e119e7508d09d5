"""An exception skips task_done, and the worker goes on to poll an empty queue."""

import queue
import threading

from ready import ready


def work():
    while True:
        try:
            total.append(1 / tasks.get(timeout=0.05))
            tasks.task_done()
        except (queue.Empty, ZeroDivisionError):
            pass


tasks, total = queue.Queue(), []
tasks.put(0)
threading.Thread(target=work, daemon=True).start()
ready()
tasks.join()  # culprit
