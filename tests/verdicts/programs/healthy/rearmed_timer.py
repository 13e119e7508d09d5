"""The main thread waits for a timer that starts its own successor."""

import threading

from ready import ready


def poll():
    threading.Timer(0.05, poll).start()


poll()
ready()
threading.Event().wait()
