/* Joins a thread as glibc does from 2.43 on: by a wait on `joinstate`, at its place in the thread's real descriptor. */
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "ready.h"

enum { JOINABLE = 2, STATE_AFTER_TID = 856 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int worker_tid;

static void *work(void *unused) {
    worker_tid = gettid();
    pthread_mutex_lock(&lock);
    return unused;
}

int main(void) {
    pthread_t worker;
    pthread_mutex_lock(&lock);
    pthread_create(&worker, NULL, work, NULL);
    while (!worker_tid) usleep(1000);
    int *tid = (int *)worker;
    while (*tid != worker_tid) tid += 2;
    int *state = tid + STATE_AFTER_TID / sizeof *tid;
    *state = JOINABLE;
    ready();
    syscall(SYS_futex, state, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, JOINABLE, NULL, NULL, FUTEX_BITSET_MATCH_ANY);
}
