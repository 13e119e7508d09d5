/* Where the programs of the tests of native variables come to rest. */
#pragma once

#include <pthread.h>
#include <stdlib.h>

#include "ready.h"

/* glibc's frames above a condition wait save their callers' registers. Those above a `read` save hardly any. */
static NOINLINE void rest(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    static char byte;
    ready();
    if (getenv("REST_IN_READ")) {
        if (read(0, &byte, 1) < 0) _exit(1);
    } else {
        pthread_mutex_lock(&mutex);
        pthread_cond_wait(&never, &mutex);
    }
    NO_TAIL_CALL();
}

/* Keeps a value alive up to here, wherever the compiler likes. */
#define KEEP(value) __asm__ volatile("" : : "g"((long)(value)) : "memory")
