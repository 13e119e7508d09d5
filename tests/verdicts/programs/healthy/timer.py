"""The main thread waits for a timer to set its event."""

import threading

from ready import ready

is_due = threading.Event()
threading.Timer(3600, is_due.set).start()
ready()
is_due.wait()
