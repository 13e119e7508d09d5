/* main leaves the work to a thread, which waits for a signal that main never gave. */
#include <pthread.h>

#include "ready.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t configured = PTHREAD_COND_INITIALIZER;
static pthread_t main_thread;

static void *work(void *unused) {
    pthread_join(main_thread, NULL);
    pthread_mutex_lock(&lock);
    ready();
    pthread_cond_wait(&configured, &lock); /* culprit */
    return unused;
}

int main(void) {
    pthread_t worker;
    main_thread = pthread_self();
    pthread_create(&worker, NULL, work, NULL);
    pthread_exit(NULL);
}
