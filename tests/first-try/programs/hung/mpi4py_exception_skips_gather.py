# Each rank summarises one shard. Bug: one shard is malformed, and the exception takes its rank out without an abort.
from mpi4py import MPI

SHARDS = ["1 2 3", "4 n/a 6", "7 8 9"]


def load_shard(rank):
    return [float(word) for word in SHARDS[rank].split()]


def summarise(comm):
    parts = comm.gather(sum(load_shard(comm.rank)), root=0)
    return comm.bcast(sum(parts) if comm.rank == 0 else None, root=0)


MPI.COMM_WORLD.barrier()
if MPI.COMM_WORLD.rank == 0:
    print("READY", flush=True)
print(summarise(MPI.COMM_WORLD))
