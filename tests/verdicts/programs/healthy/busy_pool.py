"""The main process waits in map() while a worker process computes."""

import multiprocessing

from ready import ready


def search(limit):
    ready()
    return sum(number * number for number in range(limit))


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(search, [1 << 60])
