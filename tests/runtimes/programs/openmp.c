/* One thread of a team of three sleeps for good, so the others never leave the barrier. Prints the straggler's id. */
#define _GNU_SOURCE
#include <omp.h>

#include "ready.h"

NOINLINE static void load_tile(void) {
    ready_with("%d", gettid());
    for (;;) pause();
}

NOINLINE static void sweep(void) {
#pragma omp parallel num_threads(3)
    {
        if (omp_get_thread_num() == 1) load_tile();
        NO_TAIL_CALL();
    }
    NO_TAIL_CALL();
}

int main(void) {
    sweep(); /* sweeps */
    return 0;
}
