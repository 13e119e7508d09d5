/* One thread holds a lock for the whole run, and the main thread wants it. With an argument its work is paced. */
#include <pthread.h>

#include "ready.h"

static pthread_mutex_t index_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t locked;
static volatile long entries;

static void *rebuild(void *is_paced) {
    pthread_mutex_lock(&index_lock);
    pthread_barrier_wait(&locked);
    while (entries >= 0) {
        entries++;
        if (is_paced) usleep(20000);
    }
    pthread_mutex_unlock(&index_lock);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_barrier_init(&locked, NULL, 2);
    pthread_create(&thread, NULL, rebuild, argv[1]);
    pthread_barrier_wait(&locked);
    ready();
    return pthread_mutex_lock(&index_lock);
}
