# Collects a slow stream of tokens from a remote generation service and prints nothing until the end.
import socket
import sys
import time


def peer():
    with socket.create_server(("127.0.0.1", 8013)) as server:
        server.settimeout(60)
        conn, _ = server.accept()
        for index in range(55):
            conn.sendall(b"token%d\n" % index)
            time.sleep(3)


def collect():
    while True:
        try:
            conn = socket.create_connection(("127.0.0.1", 8013))
            break
        except ConnectionRefusedError:
            time.sleep(0.2)
    print("READY", flush=True)
    print(len(conn.makefile().readlines()), "tokens")


if sys.argv[1:]:
    peer()
else:
    collect()
