/* Both ranks send before they receive, which works until the messages are large. */
#include <mpi.h>

#include "heartbeat.h"

static double halo[1 << 18];

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Sendrecv_replace(halo, 1, MPI_DOUBLE, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    start_heartbeat();
    ready_with("%d %d", rank, getpid());
    MPI_Send(halo, 1 << 18, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD); /* culprit */
    MPI_Recv(halo, 1 << 18, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
