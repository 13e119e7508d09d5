"""Some of the steps of calls.c, and a receive of a Python object."""

import ctypes
import os
import signal

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

from mpi4py import MPI

PR_SET_PTRACER = 0x59616D61
world = MPI.COMM_WORLD
rank = world.rank


def announce(line):
    os.write(1, f"{line}\n".encode())
    if rank != 1:
        signal.sigwait([signal.SIGUSR1])


def step(name):
    world.Barrier()
    announce(f"step {name}")


def room(count, datatype):
    return [bytearray(count * datatype.size), count, datatype]


trio = world.Split(int(rank == 2), -rank)
trio.Set_name("trio")
copy = world.Dup()
triple = MPI.DOUBLE.Create_contiguous(3).Commit()
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)
announce(f"ready {rank} {os.getpid()}")

step("recv_trio")
if rank == 1:
    trio.Recv(room(6, MPI.INT), 0, 12)
if rank == 3:
    trio.Send(room(6, MPI.INT), 1, 12)
step("ssend")
if rank == 1:
    world.Ssend(room(9, MPI.INT), 3, 16)
if rank == 3:
    world.Recv(room(9, MPI.INT), 1, 16)
step("waitall")
if rank == 1:
    MPI.Request.Waitall([world.Irecv(room(3, MPI.INT), 2, 32), trio.Issend(room(4, MPI.DOUBLE), 0, 33)])
if rank == 2:
    world.Send(room(3, MPI.INT), 1, 32)
if rank == 3:
    trio.Recv(room(4, MPI.DOUBLE), 1, 33)
step("allreduce")
copy.Allreduce(room(5, MPI.DOUBLE), room(5, MPI.DOUBLE))
step("bcast")
if rank != 2:
    trio.Bcast(room(6, triple), 0)
step("recv_object")
if rank == 1:
    world.recv(source=2, tag=60)
if rank == 2:
    world.send("done", 1, 60)
