"""JAX on the processor."""

import itertools
import logging
import queue

import jax
import jax.numpy as jnp
from harness import ready, run_mode
from jax.experimental import io_callback


def initialize(processes):
    address = "127.0.0.1:8476"
    jax.distributed.initialize(address, processes, 0, cluster_detection_method="deactivate")


@jax.jit
def descend(weights, batch):
    return weights - 0.01 * jax.grad(lambda weights: jnp.tanh(batch @ weights).var())(weights)


def trains():
    """With the coordination service, and so with its heartbeats."""
    initialize(processes=1)
    weights, batch = jnp.eye(256), jnp.tri(256)
    for step in itertools.count():
        weights = descend(weights, batch).block_until_ready()
        if step == 0:
            ready()


def missing_process():
    # JAX logs its last step before the wait.
    logging.basicConfig(level=logging.INFO)
    initialize(processes=2)  # culprit: missing_process


def callback_never_returns():
    """The compiled step asks the host for a batch, but nothing fills the queue."""
    initialize(processes=1)
    batches = queue.Queue()

    def next_batch():
        ready()
        return batches.get()  # culprit: callback_never_returns

    @jax.jit
    def step(weights):
        return descend(weights, io_callback(next_batch, weights))

    step(jnp.eye(256)).block_until_ready()


run_mode(trains, missing_process, callback_never_returns)
