/* Two ranks exchange a message over a link so slow that it takes minutes. Each begins one half, and blocks in the other.
 * With "probe", "recv" or "send" they begin nothing, and so are deadlocked. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "ready.h"

enum { BYTES = 128 << 20 };

int main(int argc, char **argv) {
    char *out = calloc(1, BYTES), *in = calloc(1, BYTES);
    int rank, begins_send = !strcmp(argv[1], "isend"), begins_receive = !strcmp(argv[1], "irecv");
    MPI_Request request = MPI_REQUEST_NULL;
    setenv("UCX_TLS", "self,tcp", 1);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0 && system("/sbin/tc qdisc add dev lo root tbf rate 4mbit burst 128kb limit 16mb")) return 1;
    MPI_Barrier(MPI_COMM_WORLD);
    if (begins_send) MPI_Isend(out, BYTES, MPI_CHAR, 1 - rank, 1, MPI_COMM_WORLD, &request);
    if (begins_receive) MPI_Irecv(in, BYTES, MPI_CHAR, 1 - rank, 1, MPI_COMM_WORLD, &request);
    ready_with("%d %d", rank, getpid());
    if (!strcmp(argv[1], "probe")) MPI_Probe(1 - rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (begins_send || !strcmp(argv[1], "recv")) MPI_Recv(in, BYTES, MPI_CHAR, 1 - rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else MPI_Send(out, BYTES, MPI_CHAR, 1 - rank, 1, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
