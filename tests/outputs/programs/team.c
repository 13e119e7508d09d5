// Works in one of two functions, by its rank. With an argument, an OpenMP worker does that while the main thread waits.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

static volatile double sum;

__attribute__((noinline)) static void relax(void) {
    for (long i = 1; sum >= 0; i++) sum += 1.0 / i;
}

__attribute__((noinline)) static void refine(void) {
    for (long i = 1; sum >= 0; i++) sum += 2.0 / i / i;
}

__attribute__((noinline)) static void step(int rank, int threads) {
#pragma omp parallel num_threads(threads)
    if (omp_get_thread_num() == threads - 1) {
        puts("ready");
        fflush(stdout);
        rank ? refine() : relax();
        puts("done");
    }
}

int main(int argc, char **argv) {
    (void)argv;
    step(atoi(getenv("RANK")), argc);
    return sum > 0;
}
