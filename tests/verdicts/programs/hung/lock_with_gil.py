"""An extension takes a mutex with the GIL held, and the mutex's owner needs the GIL."""

import ctypes
import threading
import time

from ready import ready

keeps_gil = ctypes.PyDLL(None)
mutex = ctypes.create_string_buffer(64)
locked = threading.Event()


def callback():
    keeps_gil.pthread_mutex_lock(mutex)
    locked.set()
    while True:
        time.sleep(0.01)


threading.Thread(target=callback).start()
locked.wait()
ready()
keeps_gil.pthread_mutex_lock(mutex)  # culprit
