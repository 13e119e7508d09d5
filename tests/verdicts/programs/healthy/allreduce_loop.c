/* A solver whose steps are so short that it is nearly always inside MPI_Allreduce. */
#include <mpi.h>

#include "ready.h"

int main(int argc, char **argv) {
    int rank;
    double mine = 1, total;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    ready_with("%d %d", rank, getpid());
    for (long step = 0; step < 1L << 60; step++) MPI_Allreduce(&mine, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return MPI_Finalize();
}
