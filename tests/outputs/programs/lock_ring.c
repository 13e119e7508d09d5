/* Thirty threads each hold one lock and want the next. The main thread waits for the first, deep in a recursion. */
#define _GNU_SOURCE
#include <pthread.h>

#include "ready.h"

#define SEATS 30

static pthread_mutex_t forks[SEATS];
static pthread_barrier_t all_hold_one;
static pthread_t threads[SEATS];

NOINLINE static void take_next_fork(long seat) {
    pthread_mutex_lock(&forks[(seat + 1) % SEATS]); /* next fork */
    NO_TAIL_CALL();
}

static void *dine(void *seat) {
    char name[16];
    snprintf(name, sizeof name, "seat-%ld", (long)seat);
    pthread_setname_np(pthread_self(), name);
    pthread_mutex_lock(&forks[(long)seat]);
    pthread_barrier_wait(&all_hold_one);
    take_next_fork((long)seat);
    return NULL;
}

NOINLINE static void descend(int depth) {
    if (depth > 0)
        descend(depth - 1); /* recursion */
    else
        pthread_join(threads[0], NULL);
    NO_TAIL_CALL();
}

int main(void) {
    pthread_barrier_init(&all_hold_one, NULL, SEATS + 1);
    for (long seat = 0; seat < SEATS; seat++) pthread_create(&threads[seat], NULL, dine, (void *)seat);
    pthread_barrier_wait(&all_hold_one);
    ready();
    descend(300);
}
