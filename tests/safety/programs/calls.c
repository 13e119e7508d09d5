/* calls waits|transfers asleep|busy: a thread for each call that a stop can harm, which counts what went wrong.
 * For each line of input it prints "NAME DONE INTERRUPTED SHORT" for every call, and then "end". */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>

#include "ready.h"

enum { LARGE = 1 << 20 };

static int busy;
static struct timespec timeout;
static char data[LARGE];

struct subject {
    const char *name;
    /* Returns what the call did, or 0 where the number says nothing. */
    long (*call)(struct subject *);
    long whole;
    /* Feeds or drains `peer`. */
    void *(*partner)(void *);
    int own, peer;
    /* What the call works on, made at its first use. */
    unsigned long handle;
    atomic_long done, interrupted, cut;
};

static void compute(long microseconds) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 < microseconds);
}

static int milliseconds(void) { return busy ? 1 : timeout.tv_nsec / 1000000; }

static int epoll_set(struct subject *s) { return s->handle ?: (s->handle = epoll_create1(0)); }

static long in_epoll_wait(struct subject *s) { return epoll_wait(epoll_set(s), &(struct epoll_event){0}, 1, milliseconds()); }

static long in_epoll_pwait(struct subject *s) {
    return epoll_pwait(epoll_set(s), &(struct epoll_event){0}, 1, milliseconds(), &(sigset_t){0});
}

static long in_sigtimedwait(struct subject *s) { return sigtimedwait(&(sigset_t){0}, NULL, &timeout); }

static int semaphores;

static long in_semtimedop(struct subject *s) { return semtimedop(semaphores, &(struct sembuf){0, -1, 0}, 1, &timeout); }

static long in_semop(struct subject *s) { return semop(semaphores, &(struct sembuf){1, -1, 0}, 1); }

static void *post(void *s) {
    for (;; nanosleep(&timeout, NULL)) semop(semaphores, &(struct sembuf){1, 1, 0}, 1);
}

static long get_events(struct subject *s, long call) {
    if (!s->handle && syscall(SYS_io_setup, 1, &s->handle)) abort();
    return syscall(call, s->handle, 1, 1, &(struct io_event){0}, &timeout, NULL);
}

static long in_io_getevents(struct subject *s) { return get_events(s, SYS_io_getevents); }

static long in_io_pgetevents(struct subject *s) { return get_events(s, SYS_io_pgetevents); }

static long in_io_uring_enter(struct subject *s) {
    if (!s->handle) s->handle = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});
    struct io_uring_getevents_arg wait = {.ts = (unsigned long)&timeout};
    return syscall(SYS_io_uring_enter, s->handle, 0, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &wait, sizeof wait);
}

static int with_timeout(int socket) {
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, timeout.tv_nsec / 1000}, sizeof(struct timeval));
    return socket;
}

static long in_recv(struct subject *s) { return recv(with_timeout(s->own), &(char){0}, 1, 0); }

static long in_read(struct subject *s) { return read(with_timeout(s->own), &(char){0}, 1); }

static long in_accept(struct subject *s) {
    if (!s->handle) {
        /* Its name is removed before it listens, so nobody can connect. */
        struct sockaddr_un address = {AF_UNIX};
        snprintf(address.sun_path, sizeof address.sun_path, "/tmp/hangprobe-test-%d", getpid());
        s->handle = socket(AF_UNIX, SOCK_STREAM, 0);
        if (bind(s->handle, (void *)&address, sizeof address) || unlink(address.sun_path) || listen(s->handle, 1)) abort();
    }
    return accept(with_timeout(s->handle), NULL, NULL);
}

static long in_futex(struct subject *s) { return syscall(SYS_futex, &(int){0}, FUTEX_WAIT_PRIVATE, 0, &timeout); }

static long in_nanosleep(struct subject *s) { return nanosleep(&timeout, NULL); }

static long in_poll(struct subject *s) { return poll(&(struct pollfd){s->own, POLLIN}, 1, milliseconds()); }

static long in_pipe_write(struct subject *s) { return write(s->own, data, LARGE); }

static long in_send(struct subject *s) { return send(s->own, data, LARGE, 0); }

/* It is mostly found in a harmless sleep, and no counter shows what it sends. */
static long in_send_between_sleeps(struct subject *s) {
    usleep(2000);
    return send(s->own, data, LARGE, 0);
}

static long in_recv_all(struct subject *s) { return recv(s->own, data, LARGE, MSG_WAITALL); }

static long in_pipe_write_now_and_then(struct subject *s) {
    compute(busy ? 3000 : 0);
    return write(s->own, data, LARGE);
}

static long in_zero_read(struct subject *s) {
    if (!s->handle) s->handle = open("/dev/zero", O_RDONLY);
    if (!busy) nanosleep(&timeout, NULL);
    return read(s->handle, data, LARGE);
}

static void pace(void) {
    if (!busy) usleep(5000);
}

static void *drain(void *s) {
    for (char part[1 << 16]; read(((struct subject *)s)->peer, part, sizeof part); pace()) {}
    return NULL;
}

static void *feed(void *s) {
    while (write(((struct subject *)s)->peer, data, 1 << 16)) pace();
    return NULL;
}

#define SUBJECT(name, ...) {#name, in_##name, __VA_ARGS__}

static struct subject waits[] = {
    SUBJECT(epoll_wait), SUBJECT(epoll_pwait), SUBJECT(sigtimedwait), SUBJECT(semtimedop), SUBJECT(semop, 0, post),
    SUBJECT(io_getevents), SUBJECT(io_pgetevents), SUBJECT(io_uring_enter), SUBJECT(recv), SUBJECT(read),
    SUBJECT(accept), SUBJECT(futex), SUBJECT(nanosleep), SUBJECT(poll), {0},
};

static struct subject transfers[] = {
    SUBJECT(pipe_write, LARGE, drain), SUBJECT(pipe_write_now_and_then, LARGE, drain), SUBJECT(send, LARGE, drain),
    SUBJECT(recv_all, LARGE, feed), SUBJECT(zero_read, LARGE), SUBJECT(send_between_sleeps, LARGE, drain), {0},
};

static void *exercise(void *subject) {
    struct subject *s = subject;
    prctl(PR_SET_NAME, s->name);
    prctl(PR_SET_TIMERSLACK, 1);
    for (;;) {
        long result = s->call(s);
        s->interrupted += result < 0 && errno == EINTR;
        s->cut += result >= 0 && result < s->whole;
        s->done++;
        if (busy && !s->whole) compute(40);
    }
}

int main(int argc, char **argv) {
    struct subject *subjects = strcmp(argv[1], "waits") ? transfers : waits;
    busy = !strcmp(argv[2], "busy");
    timeout.tv_nsec = busy ? 100000 : 100000000;
    semaphores = semget(IPC_PRIVATE, 2, 0600);
    for (struct subject *s = subjects; s->name; s++) {
        int ends[2];
        pthread_t thread;
        if (strstr(s->name, "pipe") ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) abort();
        s->own = ends[1], s->peer = ends[0];
        if (s->partner) pthread_create(&thread, NULL, s->partner, s);
        pthread_create(&thread, NULL, exercise, s);
    }
    ready();
    for (char line[8]; fgets(line, sizeof line, stdin); ({ say("end"); }))
        for (struct subject *s = subjects; s->name; s++) say("%s %ld %ld %ld", s->name, s->done, s->interrupted, s->cut);
    return semctl(semaphores, 0, IPC_RMID);
}
