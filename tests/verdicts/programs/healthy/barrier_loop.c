/* A loop around a collective with no variable at all, so that the caller's frame never changes. */
#include <mpi.h>

#include "ready.h"

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    ready_with("%d %d", rank, getpid());
    for (;;) MPI_Barrier(MPI_COMM_WORLD);
}
