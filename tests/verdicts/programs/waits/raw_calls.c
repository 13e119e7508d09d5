/* Waits through syscall(). Three threads wait for a futex on one line, and only one has a timeout.
   With an argument, the program only sleeps. */
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <time.h>

#include "ready.h"

static int word;
static struct timespec hour = {3600, 0};

NOINLINE static void *park(void *timeout) {
    for (;;) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, timeout);
}

int main(int argc, char **argv) {
    (void)argv;
    pthread_t thread;
    if (argc > 1) {
        ready();
        return syscall(SYS_nanosleep, &hour, NULL);
    }
    pthread_create(&thread, NULL, park, &hour);
    pthread_create(&thread, NULL, park, NULL);
    ready();
    park(NULL);
}
