/* The main thread waits for a chain of threads, each of which sleeps for the given microseconds and starts the next. */
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "ready.h"

static int microseconds;

static void *stage(void *unused) {
    pthread_t next;
    pthread_detach(pthread_self());
    if (microseconds) usleep(microseconds);
    while (pthread_create(&next, NULL, stage, NULL)) usleep(1000);
    return unused;
}

int main(int count, char **arguments) {
    pthread_t first;
    sem_t done;
    microseconds = atoi(arguments[count - 1]);
    sem_init(&done, 0, 0);
    pthread_create(&first, NULL, stage, NULL);
    ready();
    return sem_wait(&done);
}
