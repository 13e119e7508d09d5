/* Rank 1 reads its input at 20 files a second before the broadcast. */
#include <mpi.h>

#include "ready.h"

int main(void) {
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    say("ready %d %d", rank, getpid());
    if (rank == 1) {
        for (int file = 0; file < 100000; file++) usleep(50000);
    }
    MPI_Bcast(&rank, 1, MPI_INT, 1, MPI_COMM_WORLD);
    MPI_Finalize();
}
