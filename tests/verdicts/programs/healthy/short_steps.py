"""Each step sleeps for less time than a sample of all the threads takes."""

import itertools
import threading
import time

from ready import ready


def tick():
    while True:
        time.sleep(0.04)


for _ in range(30):
    threading.Thread(target=tick, daemon=True).start()
ready()
for _step in itertools.count():
    time.sleep(0.003)
