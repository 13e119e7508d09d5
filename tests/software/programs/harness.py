"""What the Python programs of this suite share."""

import os
import sys


def ready():
    """Tells the test, through a file, since Ray and Jupyter take over the output of their workers."""
    with open(os.environ["READY_FILE"], "a") as file:
        file.write("ready\n")


def run_mode(*modes):
    """Calls the function that the first argument names."""
    {mode.__name__: mode for mode in modes}[sys.argv[1]]()


def typed_lines():
    """Waits at a terminal at which nobody types."""
    with open(os.open(os.environ["TERMINAL"], os.O_RDONLY | os.O_NOCTTY)) as terminal:
        ready()
        yield from terminal


def count_primes(limit):
    return sum(all(number % factor for factor in range(2, int(number**0.5) + 1)) for number in range(2, limit))
