# A task farm: the manager polls for results while the worker runs an external solver for each task.
import subprocess
import time

from mpi4py import MPI

SOLVER = "BEGIN { srand(seed); for (i = 0; i < 1e9; i++) s += rand() ^ 2; print s / i }"
comm = MPI.COMM_WORLD
if comm.rank == 0:
    print("READY", flush=True)
    for seed in range(4):
        comm.send(seed, dest=1)
        while not comm.iprobe(source=1):
            time.sleep(0.1)
        print(seed, comm.recv(source=1))
    comm.send(None, dest=1)
else:
    for seed in iter(lambda: comm.recv(source=0), None):
        comm.send(float(subprocess.check_output(["awk", "-v", f"seed={seed}", SOLVER])), dest=0)
