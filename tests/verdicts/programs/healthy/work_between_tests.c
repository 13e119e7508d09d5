/* work_between_tests DRAWS: a Monte Carlo sum that looks for a message to stop after every so many draws. */
#include <mpi.h>
#include <stdlib.h>

#include "ready.h"

int main(int argc, char **argv) {
    int rank, must_stop = 0, draws = atoi(argv[1]);
    unsigned long state = 1, hits = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    ready_with("%d %d", rank, getpid());
    while (!must_stop) {
        for (int draw = 0; draw < draws; draw++) {
            state = state * 6364136223846793005UL + 1;
            hits += state >> 63;
        }
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &must_stop, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    return hits == 0;
}
