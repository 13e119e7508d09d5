"""A daemon whose main thread waits for SIGTERM."""

import signal
import threading

from ready import ready

stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stop.set())
ready()
stop.wait()
