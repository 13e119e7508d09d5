/* The worker signals before anyone waits, and the wait has no predicate. */
#include "heartbeat.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;

static void *worker(void *unused) {
    pthread_cond_signal(&finished);
    return unused;
}

int main(void) {
    pthread_t thread;
    start_heartbeat();
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
    pthread_mutex_lock(&lock);
    ready();
    pthread_cond_wait(&finished, &lock); /* culprit */
    return pthread_mutex_unlock(&lock);
}
