"""A child cannot end before its result has been taken, and its parent takes it only after that end."""

import multiprocessing
import time

from ready import ready


def work(results):
    results.put(bytes(1 << 20))


results = multiprocessing.Queue()
child = multiprocessing.Process(target=work, args=(results,))
child.start()
while results.empty():
    time.sleep(0.01)
ready()
child.join()  # culprit
results.get()
