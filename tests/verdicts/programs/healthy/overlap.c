/* Each step's exchange is awaited by a loop around MPI_Test. */
#include <mpi.h>

#include "ready.h"

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    ready_with("%d %d", rank, getpid());
    for (long step = 0, total;; step++) {
        MPI_Request request;
        if (rank == 1) usleep(50000);
        MPI_Iallreduce(&step, &total, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, &request);
        for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
}
