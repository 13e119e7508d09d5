/* The program's own reduction operator computes for a long time, inside one MPI_Allreduce. */
#include <mpi.h>

#include "ready.h"

static int rank;

static void combine(void *theirs, void *ours, int *count, MPI_Datatype *type) {
    volatile double *sum = ours;
    ready_with("%d %d", rank, getpid());
    for (long step = 0; step < 1L << 50; step++) *sum = *sum * 0.999 + *(double *)theirs;
}

int main(int argc, char **argv) {
    double value = 1;
    MPI_Op operator;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Op_create(combine, 1, &operator);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, operator, MPI_COMM_WORLD);
    return MPI_Finalize();
}
