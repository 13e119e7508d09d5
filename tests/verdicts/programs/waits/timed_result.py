"""Waits, with a timeout, for the result of a child that nothing can wake."""

import multiprocessing
import threading

from ready import ready


def produce():
    ready()
    threading.Event().wait()


context = multiprocessing.get_context("fork")
results = context.Queue()
context.Process(target=produce).start()
results.get(timeout=3600)
