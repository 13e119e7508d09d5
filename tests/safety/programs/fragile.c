/* fragile CASE: one thread that keeps making a call which a stop would harm.
 * When its input ends it prints "DONE HARMED", the counts of all calls and of those that failed or came back short. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#include "ready.h"

enum { MEGABYTE = 1 << 20, LONG = 64 * MEGABYTE, LARGE = 4 * MEGABYTE };

static char buffer[LONG];
static int descriptor;
static long compute_microseconds = 3000;
static atomic_long done, harmed;

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void compute(void) {
    long end = microseconds() + compute_microseconds / 2 + random() % compute_microseconds;
    while (microseconds() < end) {}
}

static int long_read(void) { return read(descriptor, buffer, LONG) == LONG; }

static int random_bytes(void) { return compute(), syscall(SYS_getrandom, buffer, MEGABYTE, 0) == MEGABYTE; }

static int zeros(void) { return compute(), read(descriptor, buffer, LARGE) == LARGE; }

static int large_send(void) { return compute(), send(descriptor, buffer, LARGE, 0) == LARGE; }

static int large_write(void) { return compute(), write(descriptor, buffer, LARGE) == LARGE; }

/* The frame's size varies and its caller is reached through a pointer, so only a stop would give the whole stack. */
static NOINLINE int filtered_sleep(void) {
    volatile char scratch[1 + random() % 64];
    scratch[0] = 0;
    return nanosleep(&(struct timespec){0, 50000000}, NULL) == scratch[0];
}

static void die_of_restart_syscall(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_restart_syscall, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) abort();
}

/* A child takes all that is written to the descriptor. */
static int drained(int is_socket) {
    int ends[2];
    if (is_socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) abort();
    if (!fork()) {
        close(ends[1]);
        while (read(ends[0], buffer, LARGE) > 0) {}
        _exit(0);
    }
    close(ends[0]);
    return ends[1];
}

static int (*volatile call)(void);

static void *repeat(void *unused) {
    prctl(PR_SET_NAME, "caller");
    if (call == filtered_sleep) die_of_restart_syscall();
    for (;; done++) harmed += !call();
}

int main(int count, char **arguments) {
    const char *name = arguments[1];
    if (count > 2) compute_microseconds = 1000 * atol(arguments[2]);
    if (!strcmp(name, "long_read")) call = long_read, descriptor = open("/dev/urandom", O_RDONLY);
    if (!strcmp(name, "zeros")) call = zeros, descriptor = open("/dev/zero", O_RDONLY);
    if (!strcmp(name, "getrandom")) call = random_bytes;
    if (!strcmp(name, "send")) call = large_send, descriptor = drained(1);
    if (!strcmp(name, "pipe")) call = large_write, descriptor = drained(0);
    if (!strcmp(name, "filtered_sleep")) call = filtered_sleep;
    pthread_t thread;
    pthread_create(&thread, NULL, repeat, NULL);
    while (!done) usleep(1000);
    ready();
    while (getchar() != EOF) {}
    /* A call that the last stop harmed is counted only once it has returned. */
    for (long before = done; done == before;) usleep(1000);
    say("%ld %ld", done, harmed);
}
