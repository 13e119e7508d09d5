/* One worker returns early without being counted, and the main thread keeps saying so. */
#include <pthread.h>
#include <stdatomic.h>

#include "ready.h"

static atomic_int done;

static void *work(void *is_empty) {
    if (!is_empty) done++;
    return NULL;
}

int main(void) {
    pthread_t thread;
    for (long part = 0; part < 2; part++) {
        pthread_create(&thread, NULL, work, (void *)part);
        pthread_join(thread, NULL);
    }
    ready();
    while (done < 2) {
        fprintf(stderr, "%d of 2 done\n", done);
        usleep(20000); /* culprit */
    }
}
