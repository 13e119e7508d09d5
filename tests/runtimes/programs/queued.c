/* Leaves rank 0 of 2 asleep with four pending requests, and a message that matched nothing. */
#include <malloc.h>
#include <mpi.h>

#include "ready.h"

/* UCX does not clear its requests, so their unused fields get these words, which look like tags and masks. */
static void leave_words_in_heap(void) {
    enum { WORDS = 4 << 20 };
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
    volatile long *words = malloc(WORDS * sizeof(long));
    for (int at = 0; at < WORDS; at++) words[at] = at % 2 ? 0 : at % 4 ? -1 : -(1L << 32);
    free((void *)words);
}

int main(int argc, char **argv) {
    int rank, messages[4] = {0};
    MPI_Comm reversed;
    MPI_Request requests[4];
    leave_words_in_heap();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    if (rank == 0) {
        MPI_Irecv(&messages[0], 1, MPI_INT, 0, 1, reversed, &requests[0]);
        MPI_Irecv(&messages[1], 1, MPI_INT, MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &requests[1]);
        MPI_Issend(&messages[2], 1, MPI_INT, 1, 3, MPI_COMM_WORLD, &requests[2]);
        MPI_Irecv(&messages[3], 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[3]);
        MPI_Probe(0, 4, reversed, MPI_STATUS_IGNORE);
    } else {
        MPI_Send(messages, 1, MPI_INT, 1, 4, reversed);
    }
    if (rank == 0) ready_with("%d %lu", getpid(), (unsigned long)requests);
    pause();
}
