# Workers return histograms through a Queue. Bug: the parent joins them before it drains the queue.
import multiprocessing as mp
import random


def histogram(results):
    results.put([random.random() for _ in range(50000)])


def collect():
    results = mp.Queue()
    workers = [mp.Process(target=histogram, args=(results,)) for _ in range(2)]
    for worker in workers:
        worker.start()
    print("READY", flush=True)
    for worker in workers:
        worker.join()
    return [results.get() for _ in workers]


if __name__ == "__main__":
    print(len(collect()))
