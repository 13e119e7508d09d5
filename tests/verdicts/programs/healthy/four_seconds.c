/* Each step waits 4 s for a device, as for a long GPU kernel, and then goes on. */
#include <pthread.h>
#include <semaphore.h>

#include "ready.h"

static sem_t done;

static void *device(void *unused) {
    for (;;) {
        sleep(4);
        sem_post(&done);
    }
    return unused;
}

int main(void) {
    pthread_t thread;
    sem_init(&done, 0, 0);
    pthread_create(&thread, NULL, device, NULL);
    ready();
    for (int step = 0;; step++) {
        sem_wait(&done);
        say("step %d", step);
    }
}
