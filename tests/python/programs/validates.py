"""Computes in short PyTorch calls, and now and then saves its weights."""

import itertools
import socket
import sys

import torch
from witness import ready

torch.set_num_threads(1)
# A rank has blocking sockets, which makes each of its sleeps a possible transfer.
peers = socket.socketpair()


def validate(model):
    for step in itertools.count():
        model(torch.rand(96, 384)).sum()
        if step % 200 == 0:
            torch.save(model.state_dict(), sys.argv[1])


network = torch.nn.Sequential(torch.nn.Linear(384, 384), torch.nn.ReLU())
ready()
validate(network)
