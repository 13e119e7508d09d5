/* Forked workers sweep a grid in lockstep. Bug: one aborts on a bad row, and the barrier still expects it. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
struct shared { pthread_barrier_t barrier; double rows[100]; };

void sweep(struct shared *grid, int worker) {
    for (int step = 0; step < 34; step++) {
        int row = worker * 34 + step;
        assert(row < 100);
        grid->rows[row] += step;
        pthread_barrier_wait(&grid->barrier);
    }
}

int main(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    struct shared *grid = mmap(NULL, sizeof *grid, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t attr;
    pthread_barrierattr_init(&attr);
    pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&grid->barrier, &attr, 3);
    pid_t children[3];
    for (int i = 0; i < 3; i++)
        if (!(children[i] = fork())) { sweep(grid, i); _exit(0); }
    puts("READY");
    fflush(stdout);
    for (int i = 0; i < 3; i++) waitpid(children[i], NULL, 0);
}
