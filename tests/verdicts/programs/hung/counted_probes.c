/* Rank 0 probes for a tag that is never sent, and counts its turns or reads the clock as it does. */
#include <mpi.h>
#include <string.h>

#include "ready.h"

volatile long turns;
volatile double waited;

int main(int argc, char **argv) {
    int rank, has_come = 0, reads_clock = strcmp(argv[1], "clock") == 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    ready_with("%d %d", rank, getpid());
    if (rank == 1) MPI_Barrier(MPI_COMM_WORLD);
    while (!has_come) {
        MPI_Iprobe(1, 5, MPI_COMM_WORLD, &has_come, MPI_STATUS_IGNORE); /* culprit */
        turns++;
        if (reads_clock) waited = MPI_Wtime();
    }
    return MPI_Finalize();
}
