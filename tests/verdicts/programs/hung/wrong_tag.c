/* A loop around MPI_Test waits for a tag that is never sent. With an argument it sleeps between tests. */
#include <mpi.h>

#include "ready.h"

int main(int argc, char **argv) {
    int rank, value = 0, done = 0;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 1) MPI_Send(&value, 1, MPI_INT, 0, 7, MPI_COMM_WORLD);
    if (rank == 0) MPI_Probe(1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    ready_with("%d %d", rank, getpid());
    if (rank == 1) pause();
    MPI_Irecv(&value, 1, MPI_INT, 1, 8, MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done && (argc == 1 || !usleep(1000))) {} /* culprit */
    return MPI_Finalize();
}
