/* One thread of four skips the barrier, because its share of the work is empty. */
#include <pthread.h>

#include "ready.h"

static pthread_barrier_t step_done;

static void *relax(void *rows) {
    if (!rows) return NULL;
    pthread_barrier_wait(&step_done); /* culprit */
    return NULL;
}

int main(void) {
    pthread_t threads[4];
    pthread_barrier_init(&step_done, NULL, 4);
    for (long i = 0; i < 4; i++) pthread_create(&threads[i], NULL, relax, (void *)i);
    ready();
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}
