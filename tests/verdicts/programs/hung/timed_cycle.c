/* Two threads take two locks in opposite orders, and one would give up after an hour. */
#include <pthread.h>
#include <time.h>

#include "ready.h"

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t meet;

static void *other(void *unused) {
    struct timespec limit = {time(NULL) + 3600, 0};
    pthread_mutex_lock(&second);
    pthread_barrier_wait(&meet);
    pthread_mutex_timedlock(&first, &limit);
    pthread_mutex_unlock(&second);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&meet, NULL, 2);
    pthread_mutex_lock(&first);
    pthread_create(&thread, NULL, other, NULL);
    pthread_barrier_wait(&meet);
    ready();
    pthread_mutex_lock(&second); /* culprit */
    return pthread_mutex_unlock(&first);
}
