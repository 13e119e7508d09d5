/* Two threads of each rank wait for a message, each on its own copy of the world. Rank 1 has made others before. */
#include <mpi.h>
#include <pthread.h>

#include "ready.h"

static MPI_Comm copies[2];
static int rank;

static void *receive(void *copy) {
    int message, index = (MPI_Comm *)copy - copies;
    MPI_Recv(&message, 1, MPI_INT, 1 - rank, 1 + index, copies[index], MPI_STATUS_IGNORE);
    return NULL;
}

int main(int argc, char **argv) {
    int provided;
    MPI_Comm own;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int made = 0; made < 3 * rank; made++) MPI_Comm_dup(MPI_COMM_SELF, &own);
    MPI_Comm_dup(MPI_COMM_WORLD, &copies[0]);
    MPI_Comm_dup(MPI_COMM_WORLD, &copies[1]);
    pthread_create(&thread, NULL, receive, &copies[1]);
    ready_with("%d %d", rank, getpid());
    receive(&copies[0]);
}
