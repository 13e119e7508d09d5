/* poller yield|poll: a thread that spins through short system calls, in a process that has a blocking socket. */
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>

#include "ready.h"

static int ends[2];

NOINLINE void await_data(int yields) {
    while (yields ? !sched_yield() : !poll(&(struct pollfd){ends[0], POLLIN}, 1, 0)) {}
}

static void *start(void *mode) {
    prctl(PR_SET_NAME, "spinner");
    await_data(!strcmp(mode, "yield"));
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t thread;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || pthread_create(&thread, NULL, start, arguments[1])) return 1;
    ready();
    getchar();
}
