/* An MPI job in which one rank goes wrong: `solver PLAN GUILTY_RANK FIFO`. */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "ready.h"

static int rank, size, guilty;
static volatile sig_atomic_t converged;

static void on_converged(int number) { converged = 1; }

static void on_crash(int number) {
    say("crashed");
    for (;;) pause();
}

NOINLINE static void on_bad_input(int number) {
    *(volatile int *)0 = 0;
}

NOINLINE static double total_residual(MPI_Comm among) {
    double mine = rank, total;
    MPI_Allreduce(&mine, &total, 1, MPI_DOUBLE, MPI_SUM, among); /* reduces */
    return total;
}

NOINLINE static void read_input(const char *path) {
    char byte;
    if (read(open(path, O_RDWR), &byte, 1) != 1) exit(1);
}

NOINLINE static void relax(void) {
    volatile double field = 1;
    say("relaxing");
    while (!converged) field = field * 0.999 + 1;
}

/* The guilty rank is blocked, then busy. Its neighbour waits for it alone, and the rest for both. */
NOINLINE static void late(const char *input) {
    int neighbour = (guilty + 1) % size, halo = 0;
    if (rank == guilty) {
        read_input(input);
        relax();
        MPI_Send(&halo, 1, MPI_INT, neighbour, 0, MPI_COMM_WORLD);
    } else if (rank == neighbour) {
        MPI_Recv(&halo, 1, MPI_INT, guilty, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    total_residual(MPI_COMM_WORLD);
}

/* The guilty rank makes another call, and rank 0 makes the right one from the wrong place. */
NOINLINE static void astray(MPI_Comm one, MPI_Comm another) {
    if (rank == guilty) {
        MPI_Barrier(one); /* strays */
    } else if (rank == 0) {
        total_residual(another); /* validates */
    }
    total_residual(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    MPI_Comm copies[2];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    /* On communicators of their own, different calls cannot be taken for each other. */
    for (int index = 0; index < 2; index++) MPI_Comm_dup(MPI_COMM_WORLD, &copies[index]);
    guilty = atoi(argv[2]);
    signal(SIGUSR1, on_converged);
    signal(SIGUSR2, on_bad_input);
    signal(SIGSEGV, on_crash);

    ready_with("%d %d", rank, getpid());
    if (strcmp(argv[1], "alike") == 0) total_residual(copies[rank % 2]);
    late(argv[3]);
    ready_with("%d %d", rank, getpid());
    astray(copies[0], copies[1]);
    return MPI_Finalize();
}
