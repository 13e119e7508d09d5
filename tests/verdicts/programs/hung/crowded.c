/* A missed signal, in a process that also has an OpenMP team and a pool of its own. */
#include <pthread.h>
#include <semaphore.h>

#include "ready.h"

static sem_t task, result;

static void *serve(void *unused) {
    for (;;) sem_wait(&task);
    return unused;
}

int main(void) {
    pthread_t thread;
    int team = 0;
#pragma omp parallel num_threads(63) reduction(+ : team)
    team++;
    for (int i = team; i < 111; i++) pthread_create(&thread, NULL, serve, NULL);
    ready();
    sem_wait(&result); /* culprit */
    return puts("done");
}
