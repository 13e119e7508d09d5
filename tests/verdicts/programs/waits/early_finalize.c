/* Rank 0 leaves early, and rank 1 never does. */
#include <mpi.h>

#include "ready.h"

int main(int count, char **words) {
    int rank;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    ready_with("%d %d", rank, getpid());
    if (rank == 1) sleep(3600);
    return MPI_Finalize();
}
