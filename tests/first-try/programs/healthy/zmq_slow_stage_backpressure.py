# A ZeroMQ producer is held back by its high-water mark while a worker process derives keys slowly.
import hashlib
import multiprocessing as mp

import zmq


def worker():
    source = zmq.Context().socket(zmq.PULL)
    source.rcvhwm = 1
    source.connect("tcp://127.0.0.1:5611")
    for item in iter(source.recv, b""):
        hashlib.pbkdf2_hmac("sha512", item, b"salt", 30_000_000)


if __name__ == "__main__":
    child = mp.Process(target=worker)
    child.start()
    sink = zmq.Context().socket(zmq.PUSH)
    sink.sndhwm = 1
    sink.bind("tcp://127.0.0.1:5611")
    for index in range(30):
        sink.send(bytes([index]) * 2_000_000)
        if index == 0:
            print("READY", flush=True)
    sink.send(b"")
    child.join()
