/* Four threads spend most of their time waiting for one mutex. */
#include <pthread.h>

#include "ready.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long total;

static void *add(void *unused) {
    for (;;) {
        pthread_mutex_lock(&lock);
        for (int i = 0; i < 100000; i++) total++;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

int main(void) {
    pthread_t thread;
    for (int i = 0; i < 4; i++) pthread_create(&thread, NULL, add, NULL);
    ready();
    return pthread_join(thread, NULL);
}
