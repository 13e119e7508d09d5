/* Ranks 1 to 3 receive in a ring, and rank 0 waits for them in a barrier. */
#include <mpi.h>

#include "ready.h"

int main(int count, char **arguments) {
    int rank, value;
    allow_tracing();
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (chdir(arguments[1])) return 1;
    say("ready %d %d", rank, getpid());
    if (rank > 0) MPI_Recv(&value, 1, MPI_INT, rank % 3 + 1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
