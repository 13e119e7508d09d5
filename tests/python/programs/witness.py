"""Lets a test ask a Python program for its own account of its threads."""

import ctypes
import json
import os
import sys
import threading
import traceback

PR_SET_PTRACER, PR_SET_PTRACER_ANY = 0x59616D61, -1

libc = ctypes.CDLL(None)
arrived = threading.Semaphore(0)


def ready(*words):
    libc.prctl(PR_SET_PTRACER, ctypes.c_long(PR_SET_PTRACER_ANY), 0, 0, 0)
    os.write(1, " ".join(map(str, ["ready", *words])).encode() + b"\n")


def park(*_):
    lock = threading.Lock()
    lock.acquire()
    arrived.release()
    lock.acquire()


def start(function, name=None):
    """Starts a thread, and waits for it to park."""
    thread = threading.Thread(target=function, name=name or function.__name__, daemon=True)
    thread.start()
    arrived.acquire()
    return thread


def testify():
    """Answers a line of input with every other thread's name and frames, innermost first."""
    sys.stdin.readline()
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    account = {
        names.get(ident, ""): [
            (it.f_code.co_name, it.f_code.co_filename, line) for it, line in traceback.walk_stack(top)
        ]
        for ident, top in sys._current_frames().items()
        if ident != threading.get_ident()
    }
    print("account", json.dumps(account), flush=True)
    threading.Event().wait()


def finish():
    threading.Thread(target=testify, name="witness", daemon=True).start()
    ready(os.getpid())
    park()


def symbols():
    """What a test needs to open this interpreter by itself, as NAME=ADDRESS."""
    names = ["_PyRuntime", "Py_Version", "Py_NewRef", "PyCMethod_New", "PyStatus_Ok"]
    found = [name for name in names if hasattr(ctypes.pythonapi, name)]
    return [f"{name}={ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name))}" for name in found]
