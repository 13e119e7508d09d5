# JAX training fed by a prefetch thread.
# Bug: an exception on the last, ragged batch kills the thread before it queues the end marker.
import queue
import threading

import jax
import jax.numpy as jnp
import numpy as np


def batches(data):
    ready = queue.Queue(2)

    def prefetch():
        for at in range(0, len(data), 128):
            ready.put(data[at : at + 128].reshape(16, 8))
        ready.put(None)

    threading.Thread(target=prefetch, daemon=True).start()
    while (batch := ready.get()) is not None:
        yield batch


grad = jax.jit(jax.grad(lambda w, x: jnp.mean((x @ w - 1) ** 2)))
w = jnp.zeros(8)
for step, x in enumerate(batches(np.random.rand(1300).astype("float32"))):
    w = w - 0.1 * grad(w, x)
    if step == 9:
        print("READY", flush=True)
