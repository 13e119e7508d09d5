/* Native code that calls back into Python. */
#define _GNU_SOURCE
#include <pthread.h>
#include <ucontext.h>

#include "ready.h"

typedef void (*callback)(void);

NOINLINE void bridge_one(callback function) {
    function();
    NO_TAIL_CALL();
}

NOINLINE void bridge_two(callback function) {
    function();
    NO_TAIL_CALL();
}

static void *native_thread(void *function) {
    bridge_one(function);
    return NULL;
}

void on_new_thread(callback function) {
    pthread_t thread;
    pthread_create(&thread, NULL, native_thread, function);
}

/* No unwinder gets from the new stack back to the old one. */
void on_other_stack(callback function) {
    static char stack[1 << 20];
    static ucontext_t there, here;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&there, function, 0);
    swapcontext(&here, &there);
}

#define SPINNER(name)                                          \
    NOINLINE void name(long rounds) {                          \
        for (long round = 0; round != rounds; round++) {       \
            __asm__ volatile("");                              \
        }                                                      \
    }

SPINNER(spin_one)
SPINNER(spin_two)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void take_mutex(void) {
    pthread_mutex_lock(&mutex);
}

/* The rest are called through PyDLL, which keeps the GIL. */

void want_mutex(void) {
    ready_with("%d", gettid());
    take_mutex();
}

void leave(void) {
    ready_with("%d", gettid());
    pthread_exit(NULL);
}

void wait_for_ever(void) {
    ready_with("%d", gettid());
    for (;;) pause();
}
