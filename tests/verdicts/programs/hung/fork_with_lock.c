/* A process forks while its logger thread holds the log's lock, and the child logs. */
#include <pthread.h>
#include <sys/wait.h>

#include "ready.h"

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t step;

static void *logger(void *unused) {
    pthread_mutex_lock(&log_lock);
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    pthread_mutex_unlock(&log_lock);
    pause();
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&step, NULL, 2);
    pthread_create(&thread, NULL, logger, NULL);
    pthread_barrier_wait(&step);
    allow_tracing();
    if (fork() == 0) {
        ready();
        pthread_mutex_lock(&log_lock); /* culprit */
        return puts("child started");
    }
    pthread_barrier_wait(&step);
    return wait(NULL);
}
