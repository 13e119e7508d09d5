/* Two threads work until a line of input comes, and then deadlock. The main thread then waits for a new child. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "ready.h"

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_hold_one;
static atomic_int has_input;

NOINLINE static void early_work(void) {
    for (volatile unsigned long sum = 1; !has_input;) sum = sum * 31 + 7;
}

NOINLINE static void take_both(long first) {
    pthread_mutex_lock(&locks[first]);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(&locks[!first]);
    NO_TAIL_CALL();
}

NOINLINE static void *work(void *first) {
    pthread_setname_np(pthread_self(), first ? "right" : "left");
    early_work();
    take_both((long)first);
    return NULL;
}

NOINLINE static void sleep_for_ever(void) {
    for (;;) pause();
}

int main(void) {
    pthread_t threads[2];
    pthread_barrier_init(&both_hold_one, NULL, 2);
    for (long index = 0; index < 2; index++) pthread_create(&threads[index], NULL, work, (void *)index);
    ready();
    getchar();
    has_input = 1;
    if (fork() == 0) sleep_for_ever();
    return wait(NULL);
}
