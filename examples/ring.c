/* Each rank sends its boundary to the right, and then receives from the left. MPI buffers a small message, so this
 * works until the boundary has grown. Then every send waits for a receive that no rank has posted. */
#include <mpi.h>
#include <stdio.h>

enum { MAX_CELLS = 1 << 20, BOUNDARY_TAG = 7 };
static double outgoing[MAX_CELLS], incoming[MAX_CELLS];

static void exchange_boundary(int rank, int size, int cells) {
    int right = (rank + 1) % size, left = (rank + size - 1) % size;
    MPI_Send(outgoing, cells, MPI_DOUBLE, right, BOUNDARY_TAG, MPI_COMM_WORLD);
    MPI_Recv(incoming, cells, MPI_DOUBLE, left, BOUNDARY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int cells = 1; cells <= MAX_CELLS; cells *= 16) {
        if (rank == 0) fprintf(stderr, "exchanging %d cells\n", cells);
        exchange_boundary(rank, size, cells);
    }
    MPI_Finalize();
}
