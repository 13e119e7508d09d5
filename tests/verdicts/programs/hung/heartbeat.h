/* A status line ten times a second, which goes on while the job is hung. */
#pragma once

#include <pthread.h>

#include "ready.h"

static void *print_status(void *unused) {
    for (long beat = 0;; beat++) {
        fprintf(stderr, "still alive, beat %ld\n", beat);
        usleep(100000);
    }
    return unused;
}

static void start_heartbeat(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, print_status, NULL);
}
