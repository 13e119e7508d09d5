"""A daemon whose main thread waits for a future that the handler of SIGTERM completes."""

import signal
from concurrent.futures import Future

from ready import ready

stop = Future()
signal.signal(signal.SIGTERM, lambda *_: stop.set_result(0))
ready()
stop.result()
