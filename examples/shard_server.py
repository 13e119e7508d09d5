"""Serves the data of train.py on this machine, and never answers the request for one shard."""

import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Shards(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        while self.path == "/shards/10":
            time.sleep(3600)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(bytes(range(16)))


ThreadingHTTPServer(("127.0.0.1", 8642), Shards).serve_forever()
