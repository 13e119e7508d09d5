/* A thread forks with a lock held, and in the child works on under it. With an argument it is gone from the parent. */
#include <pthread.h>
#include <sys/wait.h>

#include "ready.h"

static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long steps;

static void *await_setup(void *unused) {
    ready();
    pthread_mutex_lock(&setup_lock);
    return unused;
}

static void *set_up(void *leaves) {
    pthread_t thread;
    pthread_mutex_lock(&setup_lock);
    if (fork()) return leaves ?: (void *)(long)wait(NULL);
    pthread_create(&thread, NULL, await_setup, NULL);
    while (steps >= 0) steps++;
    pthread_mutex_unlock(&setup_lock);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, NULL, set_up, argv[1]);
    pthread_join(thread, NULL);
    return wait(NULL);
}
