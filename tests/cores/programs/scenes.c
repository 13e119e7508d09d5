/* Stays in the scene that its first argument names. A line of input makes the main thread crash. */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "ready.h"

void relay(void (*callee)(void));

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t together;
static int *volatile nowhere;

__attribute__((noinline)) static void take_both(pthread_mutex_t *one, pthread_mutex_t *other) {
    pthread_mutex_lock(one);
    pthread_barrier_wait(&together);
    pthread_mutex_lock(other); /* second lock */
    abort();
}

static void forwards(void) { take_both(&first, &second); }
static void backwards(void) { take_both(&second, &first); }
static void keep_lock(void) { pthread_mutex_lock(&first); }
static void want_lock(void) { pthread_mutex_lock(&first), abort(); }
static void watch(void) { poll(NULL, 0, -1), abort(); }
static void doze(void) { sleep(3600), abort(); }

static void *run_thread(void *function) {
    relay(function);
    return function;
}

static pthread_t start(void (*function)(void)) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    pthread_t thread;
    pthread_create(&thread, &small, run_thread, function);
    return thread;
}

/* As MPI libraries do, once they have printed a trace. */
static void raise_again(int number, siginfo_t *info, void *context) {
    signal(number, SIG_DFL);
    raise(number);
}

__attribute__((noinline)) static void store(void) {
    *nowhere = 1; /* bad store */
}

__attribute__((noinline)) static void await_order(void) {
    /* The whole line is read, so that its writer never finds the pipe closed. */
    char order = 0, next;
    do {
        if (read(STDIN_FILENO, &next, 1) != 1) exit(0);
        order = order ? order : next;
    } while (next != '\n');
    if (order == 'a') abort();
    if (order == 't') raise(SIGTRAP);
    if (order == 'r') raise(SIGABRT);
    if (order == 'k') kill(getpid(), SIGABRT), pause();
    store();
    exit(1);
}

int main(int count, char **arguments) {
    const char *scene = arguments[1];
    allow_tracing();
    if (!strcmp(scene, "deadlock")) {
        pthread_barrier_init(&together, NULL, 2);
        start(forwards), start(backwards);
    } else if (!strcmp(scene, "abandoned")) {
        pthread_join(start(keep_lock), NULL);
        start(want_lock);
    } else if (!strcmp(scene, "handler")) {
        int flags = (strchr(arguments[2], 'i') ? SA_SIGINFO : 0) | (strchr(arguments[2], 'n') ? SA_NODEFER : 0);
        struct sigaction action = {.sa_sigaction = raise_again, .sa_flags = flags};
        sigaction(SIGSEGV, &action, NULL), sigaction(SIGABRT, &action, NULL);
    } else if (!strcmp(scene, "sparse")) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        char *vast = mmap(NULL, (size_t)atoi(arguments[2]) << 30, PROT_READ | PROT_WRITE, flags, -1, 0);
        vast[0] = 1;
    }
    start(watch), start(doze);
    say("ready");
    await_order();
}
