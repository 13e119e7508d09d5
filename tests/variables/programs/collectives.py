"""Stands in for a library whose collective never ends."""

import threading


def all_reduce():
    print("ready", flush=True)
    threading.Event().wait()
