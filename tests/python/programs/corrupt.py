"""Damages its own interpreter, 3.12, in the way that the argument names."""

import ctypes
import mmap
import sys

from witness import libc, park, ready, start

api = ctypes.pythonapi
api.PyThreadState_Get.restype = ctypes.c_void_p
CFRAME, PREVIOUS_FRAME, NEXT_THREAD = 56, 8, 8
word = ctypes.c_uint64.from_address
states = []


def victim():
    states.append(api.PyThreadState_Get())
    park()


thread = start(victim, "victim")
sys.stdin.readline()
frame = word(word(states[0] + CFRAME).value).value
damage = sys.argv[1]
if damage == "wild-code":
    word(frame).value = 0x1234_5678
elif damage == "not-code":
    word(frame).value = id(states)
elif damage == "frame-cycle":
    word(frame + PREVIOUS_FRAME).value = frame
elif damage == "thread-cycle":
    word(states[0] + NEXT_THREAD).value = states[0]
elif damage == "future":
    version = ctypes.addressof(ctypes.c_ulong.in_dll(api, "Py_Version"))
    libc.mprotect(ctypes.c_void_p(version & -mmap.PAGESIZE), 1, mmap.PROT_READ | mmap.PROT_WRITE)
    word(version).value = 0x0363_00F0
ready(thread.native_id)
park()
