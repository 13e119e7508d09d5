"""Each step is awaited by a loop that sleeps, and each does end."""

import threading
import time

from ready import ready


def run_step():
    step = threading.Timer(0.2, lambda: None)
    step.start()
    while step.is_alive():
        time.sleep(0.01)


ready()
for _ in range(100_000):
    run_step()
