/* An error path returns with the lock held, and the next call takes it again. */
#include <pthread.h>

#include "ready.h"

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static int cache[16];

NOINLINE static int look_up(int key) {
    pthread_mutex_lock(&cache_lock); /* culprit */
    if (key >= 16) return -1;
    int value = cache[key]++;
    pthread_mutex_unlock(&cache_lock);
    return value;
}

int main(void) {
    look_up(99);
    ready();
    return look_up(1);
}
