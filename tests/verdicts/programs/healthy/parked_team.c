/* An OpenMP team has done its work, and the program waits for the next command. */
#include "ready.h"

int main(void) {
    int threads = 0;
#pragma omp parallel num_threads(16) reduction(+ : threads)
    threads++;
    ready();
    return getchar() + threads;
}
