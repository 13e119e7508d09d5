/* The first three ranks each receive from the next before they send. The others wait for them in a barrier. */
#include <mpi.h>

#include "ready.h"

NOINLINE static void pass_token(int rank) {
    int token = 0;
    MPI_Recv(&token, 1, MPI_INT, (rank + 1) % 3, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* receive */
    MPI_Send(&token, 1, MPI_INT, (rank + 2) % 3, 9, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    ready_with("%d %d", rank, getpid());
    if (rank < 3) pass_token(rank);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
