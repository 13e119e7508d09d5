/* states MODE: a process with a busy thread and a sleeping one, in a state that trips debuggers up. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "ready.h"

static volatile unsigned long rounds;

NOINLINE void *spin(void *unused) {
    prctl(PR_SET_NAME, "spinner");
    for (;;) rounds++;
}

NOINLINE void *doze(void *unused) {
    prctl(PR_SET_NAME, "sleeper");
    for (;;) pause();
}

static void start(void *(*body)(void *)) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    if (pthread_create(&thread, &small, body, NULL)) abort();
}

static int linger(void *microseconds) { return microseconds ? usleep((long)microseconds) : pause(); }

/* The parent side of a vfork cannot be stopped. */
NOINLINE void wedge(long microseconds) {
    static char stack[1 << 16] __attribute__((aligned(16)));
    waitpid(clone(linger, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, (void *)microseconds), NULL, 0);
}

NOINLINE void *stay_wedged(void *unused) {
    prctl(PR_SET_NAME, "wedged");
    for (;;) wedge(0);
}

NOINLINE void *wedge_now_and_then(void *unused) {
    prctl(PR_SET_NAME, "wedged");
    for (;; wedge(150000))
        for (volatile int step = 0; step < 3000000; step++) {}
}

/* Stops a child, and after a line of input says what else it has been told of that child. */
static void be_parent(void) {
    pid_t child = fork();
    if (!child) {
        allow_tracing();
        start(doze);
        start(spin);
        while (!rounds) usleep(100);
        raise(SIGSTOP);
        for (;;) pause();
    }
    int status;
    sigset_t notices, pending;
    sigemptyset(&notices);
    sigaddset(&notices, SIGCHLD);
    sigprocmask(SIG_BLOCK, &notices, NULL);
    waitpid(child, &status, WUNTRACED);
    sigtimedwait(&notices, NULL, &(struct timespec){1, 0});
    ready_with("%d", child);
    getchar();
    sigpending(&pending);
    say("%d %d", waitpid(child, &status, WUNTRACED | WCONTINUED | WNOHANG), sigismember(&pending, SIGCHLD));
}

int main(int argc, char **argv) {
    const char *mode = argv[1];
    if (!strcmp(mode, "parent")) {
        be_parent();
        return 0;
    }
    start(doze);
    if (strstr(mode, "sleepers"))
        for (int count = atoi(argv[2]); count > 2; count--) start(doze);
    else start(spin);
    if (!strcmp(mode, "wedged")) start(stay_wedged);
    if (!strcmp(mode, "wedging")) start(wedge_now_and_then);
    ready();
    if (!strcmp(mode, "zombie-main")) pthread_exit(NULL);
    while (getchar() != EOF && !strcmp(mode, "echoing-sleepers")) say("again");
    if (!strcmp(mode, "later-zombie-main")) pthread_exit(NULL);
}
