/* Forks a child for in-situ analysis. Bug: the child enters an OpenMP region, but the thread pool did not survive. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
static double field[100000];

double dot(const double *x, int n) {
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int i = 0; i < n; i++) sum += x[i] * x[i];
    return sum;
}

int main(void) {
    for (int i = 0; i < 100000; i++) field[i] = i % 7;
    printf("energy %g\nREADY\n", dot(field, 100000));
    fflush(stdout);
    if (fork() == 0) {
        printf("half energy %g\n", dot(field, 50000));
        return 0;
    }
    wait(NULL);
}
