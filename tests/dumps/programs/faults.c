// Rank 1 fails in `pack`, in the way that the argument names, while the other ranks wait for it.
#include <assert.h>
#include <execinfo.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

int *volatile nowhere;

static void print_backtrace(int signal) {
    void *frames[32];
    backtrace_symbols_fd(frames, backtrace(frames, 32), STDERR_FILENO);
    _exit(128 + signal);
}

__attribute__((noinline)) void pack(const char *how) {
    assert(strcmp(how, "assert") != 0);
    *nowhere = 1;
}

int main(int argc, char **argv) {
    int rank = 1;
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
    if (strcmp(argv[argc - 1], "backtrace") == 0) signal(SIGSEGV, print_backtrace);
    if (rank == 1) pack(argv[argc - 1]);
#ifdef WITH_MPI
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
#endif
    return 0;
}
