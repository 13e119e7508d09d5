/* Both main threads receive, and a second thread of rank 0 will send once it has slept. */
#include <mpi.h>
#include <pthread.h>

#include "ready.h"

static void *send_later(void *unused) {
    int value = sleep(600);
    for (int rank = 1; rank >= 0; rank--) MPI_Send(&value, 1, MPI_INT, rank, 0, MPI_COMM_WORLD);
    return unused;
}

int main(int argc, char **argv) {
    int rank, value;
    pthread_t sender;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &value);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) pthread_create(&sender, NULL, send_later, NULL);
    ready_with("%d %d", rank, getpid());
    MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
