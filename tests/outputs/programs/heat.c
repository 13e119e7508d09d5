/* An MPI solver in which rank 2 deadlocks with its own checkpoint thread, so that the other ranks wait for ever. */
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>

#include "ready.h"

#define CELLS 4096

static pthread_mutex_t grid_lock = PTHREAD_MUTEX_INITIALIZER, log_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both_hold_one;
static double grid[CELLS];

NOINLINE static void copy_grid(void) {
    pthread_mutex_lock(&grid_lock);
    NO_TAIL_CALL();
}

NOINLINE static void *write_checkpoint(void *unused) {
    pthread_setname_np(pthread_self(), "checkpoint");
    pthread_mutex_lock(&log_lock);
    pthread_barrier_wait(&both_hold_one);
    copy_grid();
    return unused;
}

NOINLINE static void log_progress(void) {
    pthread_mutex_lock(&log_lock);
    NO_TAIL_CALL();
}

NOINLINE static void refine_grid(void) {
    pthread_t writer;
    pthread_barrier_init(&both_hold_one, NULL, 2);
    pthread_mutex_lock(&grid_lock);
    pthread_create(&writer, NULL, write_checkpoint, NULL);
    pthread_barrier_wait(&both_hold_one);
    log_progress();
    NO_TAIL_CALL();
}

NOINLINE static double total_heat(void) {
    double total;
    MPI_Allreduce(grid, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return total;
}

NOINLINE static double step(int rank) {
#pragma omp parallel for num_threads(4)
    for (int cell = 0; cell < CELLS; cell++) grid[cell] += cell;
    ready_with("%d %d", rank, getpid());
    if (rank == 2) refine_grid();
    return total_heat() / CELLS;
}

int main(int argc, char **argv) {
    int rank, provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    say("%f", step(rank));
    return MPI_Finalize();
}
