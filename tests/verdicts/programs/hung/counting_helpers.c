/* The result is never posted. The helpers all count something, and none of them towards an end. */
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "ready.h"

static sem_t result, reply;
static volatile int stop, step;

static void *report(void *unused) {
    for (long beat = 0; !stop; beat++) {
        for (int slice = 0; slice < 10; slice++) usleep(5000);
        if (beat % 1000 == 999) puts("alive");
    }
    return unused;
}

static void *guard(void *unused) {
    for (int stalls = 0; stalls < 100000; stalls++) {
        if (step) stalls = 0;
        usleep(20000);
    }
    return unused;
}

static void *give_up_in_time(void *unused) {
    for (int turn = 0; turn < 100000; turn++) {
        if (stop) return unused;
        usleep(20000);
    }
    abort();
}

static void *collect(void *unused) {
    for (int replies = 0; replies < 100; usleep(20000)) {
        if (sem_trywait(&reply) == 0) replies++;
    }
    return unused;
}

static void *flush_at_least_once(void *unused) {
    for (long turn = 0; !stop || turn < 1; turn++) usleep(20000);
    return unused;
}

static void *retry(void *unused) {
    for (int slot = 0; slot < 8; slot++) {
        usleep(20000);
        if (!step) slot--;
    }
    return unused;
}

static void *exit_on_request(void *unused) {
    for (long turn = 0; turn < LONG_MAX; turn++) {
        if (stop) pthread_exit(NULL);
        usleep(20000);
    }
    return unused;
}

static void *obey(void *unused) {
    for (;;) {
        for (int slice = 0; slice < 10; slice++) usleep(5000);
        switch (step) {
        case 0: break;
        case 1: puts("step"); break;
        case 2: putchar('.'); break;
        case 3: fflush(stdout); break;
        case 4: sync(); break;
        case 5: return unused;
        default: __builtin_unreachable();
        }
    }
}

int main(void) {
    pthread_t thread;
    void *(*helpers[])(void *) = {report, guard, give_up_in_time, collect, flush_at_least_once, retry, exit_on_request, obey};
    sem_init(&result, 0, 0);
    sem_init(&reply, 0, 0);
    for (int helper = 0; helper < 8; helper++) pthread_create(&thread, NULL, helpers[helper], NULL);
    ready();
    sem_wait(&result); /* culprit */
}
