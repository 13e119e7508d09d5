/* Relaxes a field across MPI ranks, once before SIGUSR1 and once after, and prints a digest of each result. */
#include <mpi.h>
#include <stdint.h>
#include <string.h>
#include <signal.h>

#include "ready.h"

enum { CELLS = 100000, STEPS = 100 };

static double field[CELLS], halo[CELLS];

NOINLINE uint64_t relax(int rank, int size) {
    for (int cell = 0; cell < CELLS; cell++) field[cell] = (cell * 31 + rank * 17) % 101 / 7.0;
    for (int step = 0; step < STEPS; step++) {
        MPI_Sendrecv(field, CELLS, MPI_DOUBLE, (rank + 1) % size, 0, halo, CELLS, MPI_DOUBLE, (rank + size - 1) % size, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        double sum = 0, total;
        for (int cell = 1; cell < CELLS; cell++) sum += field[cell] = 0.3 * field[cell - 1] + 0.69 * halo[cell] + 1e-3 * step;
        MPI_Allreduce(&sum, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        field[0] = total / CELLS;
    }
    uint64_t digest = 0, bits;
    for (int cell = 0; cell < CELLS; cell++) digest = digest * 1000003 + *(uint64_t *)memcpy(&bits, &field[cell], 8);
    return digest;
}

int main(int argc, char **argv) {
    int rank, size, taken;
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    uint64_t alone = relax(rank, size);
    ready_with("%d %d", rank, getpid());
    sigwait(&go, &taken);
    say("digests %lx %lx", alone, relax(rank, size));
    MPI_Finalize();
}
