/* Rank 0 partitions a mesh by serial annealing; the other rank waits in the broadcast of the result. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#define N 65536
static int part[N];

static void anneal(void) {
    unsigned seed = 1;
    for (int i = 0; i < N; i++) part[i] = rand_r(&seed) & 1;
    for (long move = 0; move < 30000000000L; move++) {
        int c = rand_r(&seed) % N;
        int votes = part[(c + 1) % N] + part[(c + N - 1) % N] + part[(c + 256) % N] + part[(c + N - 256) % N];
        part[c] = rand_r(&seed) % 50 ? votes + (int)(move & 1) > 2 : !part[c];
    }
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        puts("READY");
        fflush(stdout);
        anneal();
    }
    MPI_Bcast(part, N, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Finalize();
}
