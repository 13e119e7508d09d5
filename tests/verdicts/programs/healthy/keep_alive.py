"""The main thread only keeps the process alive."""

import time

from ready import ready

ready()
while True:
    time.sleep(0.05)
