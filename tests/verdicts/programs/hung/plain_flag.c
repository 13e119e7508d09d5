/* The flag is not atomic, so the compiler reads it once and loops forever. */
#include <pthread.h>

#include "ready.h"

int loaded;

static void *load(void *unused) {
    pause();
    loaded = 1;
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, load, NULL);
    ready();
    while (!loaded) {} /* culprit */
    return 0;
}
