"""A daemon whose main thread waits for a lock that the handler of SIGTERM releases."""

import signal
import threading

from ready import ready

stop = threading.Lock()
stop.acquire()
signal.signal(signal.SIGTERM, lambda *_: stop.release())
ready()
stop.acquire()
