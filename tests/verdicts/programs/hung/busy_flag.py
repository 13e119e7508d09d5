"""A loop with no sleep waits for an event whose setter died."""

import threading

from ready import ready

loaded = threading.Event()
ready()
while not loaded.is_set():  # culprit
    pass
