/* A reload takes the write lock, then waits for a worker that needs to read. */
#include <pthread.h>

#include "ready.h"

static pthread_rwlock_t settings_lock = PTHREAD_RWLOCK_INITIALIZER;

static void *worker(void *unused) {
    pthread_rwlock_rdlock(&settings_lock); /* culprit */
    pthread_rwlock_unlock(&settings_lock);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_rwlock_wrlock(&settings_lock);
    pthread_create(&thread, NULL, worker, NULL);
    ready();
    pthread_join(thread, NULL);
    return pthread_rwlock_unlock(&settings_lock);
}
