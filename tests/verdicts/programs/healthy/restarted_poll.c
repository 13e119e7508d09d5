/* restarted_poll COUNT: one thread works, and another is in a poll that has been restarted, as by any debugger.
 * Its arguments then look like those of a futex call, and some counts like the operations on a lock. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "ready.h"

static volatile long steps;
static volatile pid_t server;

static void *serve(void *count) {
    struct pollfd clients[16];
    int ends[2];
    if (pipe(ends)) abort();
    for (int i = 0; i < 16; i++) clients[i] = (struct pollfd){ends[0], POLLIN};
    server = syscall(SYS_gettid);
    for (;;) poll(clients, atoi(count), -1);
}

/* The number of the call that the server sleeps in, or -1. */
static long server_call(void) {
    char path[64];
    long number = -1;
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", server);
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%ld", &number) != 1) number = -1;
    if (file) fclose(file);
    return number;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, NULL, serve, argv[1]);
#ifdef SYS_poll /* Elsewhere it is ppoll, which restarts under its own name. */
    while (server_call() != SYS_poll) sched_yield();
    pid_t self = getpid(), child = fork();
    if (child == 0) {
        /* A SIGCONT that comes too soon takes the stop back. */
        char path[64], state = 0;
        snprintf(path, sizeof path, "/proc/%d/task/%d/stat", self, server);
        for (kill(self, SIGSTOP); state != 'T'; sched_yield()) {
            FILE *file = fopen(path, "r");
            if (!file || fscanf(file, "%*d %*s %c", &state) != 1 || fclose(file)) abort();
        }
        _exit(kill(self, SIGCONT));
    }
    waitpid(child, NULL, 0);
    while (server_call() != SYS_restart_syscall) sched_yield();
#endif
    ready();
    while (steps >= 0) steps++;
}
