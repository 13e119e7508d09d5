/* subject spin|stuck|undumpable|zombie|held: the plainest processes that attach has to deal with. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "ready.h"

static pthread_barrier_t meeting;

NOINLINE void *wait_for_nobody(void *unused) {
    prctl(PR_SET_NAME, "second");
    pthread_barrier_wait(&meeting);
    return NULL;
}

NOINLINE void count(void) {
    for (volatile unsigned long step = 0;; step++) {}
}

int main(int argc, char **argv) {
    const char *mode = argv[1];
    pthread_t second;
    if (!strcmp(mode, "zombie") || !strcmp(mode, "held")) {
        pid_t child = fork();
        if (!child && !strcmp(mode, "zombie")) _exit(0);
        if (!child) {
            allow_tracing();
            ptrace(PTRACE_TRACEME, 0, 0, 0);
            raise(SIGTRAP);
        }
        waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WSTOPPED | WNOWAIT);
        ready_with("%d", child);
        return getchar();
    }
    if (!strcmp(mode, "undumpable")) prctl(PR_SET_DUMPABLE, 0);
    pthread_barrier_init(&meeting, NULL, 2);
    pthread_create(&second, NULL, wait_for_nobody, NULL);
    ready();
    if (!strcmp(mode, "spin")) count();
    if (!strcmp(mode, "stuck")) pthread_join(second, NULL);
    return getchar() == EOF;
}
