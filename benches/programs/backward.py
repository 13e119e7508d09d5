"""Sleeps in a gradient hook, under the frames of PyTorch's autograd engine."""

import ctypes
import os

import torch

PR_SET_PTRACER = 0x59616D61


def wait(_gradient: torch.Tensor) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1))
    print("ready", flush=True)
    os.read(0, 1)


weights = torch.ones(4, requires_grad=True)
weights.register_hook(wait)
(weights * weights).sum().backward()
