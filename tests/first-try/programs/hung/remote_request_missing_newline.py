# Queries a remote, line-based catalogue. Bug: the request lacks its newline, and the read has no timeout.
import socket
import sys
import time


def peer():
    with socket.create_server(("127.0.0.1", 8023)) as server:
        server.settimeout(60)
        conn, _ = server.accept()
        for line in conn.makefile("rb"):  # ends when the job has gone
            conn.sendall(b"found " + line)


def connect():
    while True:
        try:
            return socket.create_connection(("127.0.0.1", 8023))
        except ConnectionRefusedError:
            time.sleep(0.2)


def lookup(conn, key):
    conn.sendall(key)
    print("READY", flush=True)
    return conn.makefile("rb").readline()


if sys.argv[1:]:
    peer()
else:
    print(lookup(connect(), b"dataset/train"))
