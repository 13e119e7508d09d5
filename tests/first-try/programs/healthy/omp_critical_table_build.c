/* The first OpenMP thread to need a normalisation integral computes it in a critical section; the rest queue. */
#include <math.h>
#include <stdio.h>
static double norm;

static double normalisation(void) {
#pragma omp critical(table)
    if (norm == 0) {
        puts("READY");
        fflush(stdout);
        double sum = 0;
        for (long i = 1; i < 25000000000L; i++) sum += exp(-i * 1e-10) * sqrt(i * 1e-10);
        norm = sum * 1e-10;
    }
    return norm;
}

int main(void) {
    double rate = 0;
#pragma omp parallel for reduction(+ : rate)
    for (int group = 1; group <= 64; group++) rate += group / normalisation();
    printf("%g\n", rate);
}
