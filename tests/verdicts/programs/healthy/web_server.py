"""A server thread has no clients, and the main thread sleeps until it is told to stop."""

import socketserver
import threading
import time

from ready import ready

server = socketserver.UnixStreamServer("server.sock", socketserver.BaseRequestHandler)
threading.Thread(target=server.serve_forever, args=(0.1,)).start()
stopping = False
ready()
while not stopping:
    time.sleep(0.05)
