/* A spin lock is taken twice by way of a helper. */
#include <pthread.h>

#include "ready.h"

static pthread_spinlock_t lock;
static int length;

NOINLINE static void push(void) {
    pthread_spin_lock(&lock); /* culprit */
    length++;
    pthread_spin_unlock(&lock);
}

int main(void) {
    pthread_spin_init(&lock, 0);
    pthread_spin_lock(&lock);
    ready();
    if (length == 0) push();
    return pthread_spin_unlock(&lock);
}
