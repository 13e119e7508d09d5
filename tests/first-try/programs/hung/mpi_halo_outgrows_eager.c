/* Halo exchange on a refined grid. Bug: both ranks send first, which works only while messages are small. */
#include <mpi.h>
#include <stdio.h>
static double edge[1 << 19], ghost[1 << 19];

static void exchange_halo(int count, int other) {
    MPI_Send(edge, count, MPI_DOUBLE, other, 0, MPI_COMM_WORLD);
    MPI_Recv(ghost, count, MPI_DOUBLE, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 10; step++) exchange_halo(64, 1 - rank);
    if (rank == 0) puts("READY");
    fflush(stdout);
    for (int step = 0; step < 10; step++) exchange_halo(1 << 19, 1 - rank);
    MPI_Finalize();
}
