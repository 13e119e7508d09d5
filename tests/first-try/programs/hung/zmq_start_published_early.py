# A learner publishes weights to an actor and polls for rollouts. Bug: it publishes before the actor subscribes.
import multiprocessing as mp

import zmq


def actor():
    context = zmq.Context()
    weights, rollouts = context.socket(zmq.SUB), context.socket(zmq.PUSH)
    weights.subscribe(b"")
    weights.connect("tcp://127.0.0.1:5621")
    rollouts.connect("tcp://127.0.0.1:5622")
    print("READY", flush=True)
    while True:
        rollouts.send_pyobj(sum(weights.recv_pyobj()))


def learner():
    context = zmq.Context()
    weights, rollouts = context.socket(zmq.PUB), context.socket(zmq.PULL)
    weights.bind("tcp://127.0.0.1:5621")
    rollouts.bind("tcp://127.0.0.1:5622")
    weights.send_pyobj([0.1, 0.2])
    mp.get_context("spawn").Process(target=actor, daemon=True).start()
    for _ in range(100):
        while not rollouts.poll(500):
            pass
        weights.send_pyobj([rollouts.recv_pyobj(), 0.2])


if __name__ == "__main__":
    learner()
