/* Leaves rank 0 of 2 asleep with three pending requests, and a message that matched nothing. */
#include <mpi.h>

#include "ready.h"

int main(int argc, char **argv) {
    int rank, messages[3] = {0};
    MPI_Comm reversed;
    MPI_Request requests[3];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    if (rank == 0) {
        MPI_Irecv(&messages[0], 1, MPI_INT, 0, 1, reversed, &requests[0]);
        MPI_Irecv(&messages[1], 1, MPI_INT, MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &requests[1]);
        MPI_Issend(&messages[2], 1, MPI_INT, 1, 3, MPI_COMM_WORLD, &requests[2]);
        MPI_Probe(0, 4, reversed, MPI_STATUS_IGNORE);
    } else {
        MPI_Send(messages, 1, MPI_INT, 1, 4, reversed);
    }
    if (rank == 0) ready_with("%d %lu", getpid(), (unsigned long)requests);
    pause();
}
