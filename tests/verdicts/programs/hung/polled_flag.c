/* The main thread polls for a count that a worker failed to raise. */
#include <stdatomic.h>

#include "heartbeat.h"

static atomic_int finished;

static void *worker(void *number) {
    if ((long)number != 2) finished++;
    return NULL;
}

int main(void) {
    pthread_t thread;
    start_heartbeat();
    for (long i = 0; i < 4; i++) pthread_create(&thread, NULL, worker, (void *)i);
    ready();
    while (finished < 4) usleep(2000); /* culprit */
    return 0;
}
