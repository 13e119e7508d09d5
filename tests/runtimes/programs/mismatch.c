/* Rank 0 reduces while the other ranks wait at a barrier, so that neither call ever returns. */
#include <mpi.h>

#include "ready.h"

NOINLINE static double total_residual(double mine) {
    double total;
    MPI_Allreduce(&mine, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); /* reduces */
    return total;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Comm others;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* On a communicator of its own, the barrier's messages cannot be taken for the reduction's. */
    MPI_Comm_dup(MPI_COMM_WORLD, &others);
    ready_with("%d %d", rank, getpid());
    if (rank == 0) {
        say("%f", total_residual(1)); /* asks for the total */
    } else {
        MPI_Barrier(others); /* waits for the others */
    }
    return MPI_Finalize();
}
