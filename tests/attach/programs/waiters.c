/* waiters DIRECTORY: a thread for each kind of wait, named after it. "holder" has all the locks. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "ready.h"

static pthread_mutex_t plain = PTHREAD_MUTEX_INITIALIZER, orphaned = PTHREAD_MUTEX_INITIALIZER, robust, inheriting;
static pthread_rwlock_t shared = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t locked;
static pthread_t holder;
static int from_child[2], to_child[2];
static pid_t child;

static void hold(void) {
    pthread_mutex_lock(&plain);
    pthread_mutex_lock(&robust);
    pthread_mutex_lock(&inheriting);
    pthread_rwlock_wrlock(&shared);
    pthread_barrier_wait(&locked);
    pause();
}

static void lock_and_leave(void) { pthread_mutex_lock(&orphaned); }
static void on_mutex(void) { pthread_mutex_lock(&plain); }
static void on_timed_mutex(void) { pthread_mutex_timedlock(&plain, &(struct timespec){time(NULL) + 100000}); }
static void on_robust(void) { pthread_mutex_lock(&robust); }
static void on_inheriting(void) { pthread_mutex_lock(&inheriting); }
static void on_orphan(void) { pthread_mutex_lock(&orphaned); }
static void on_read_lock(void) { pthread_rwlock_rdlock(&shared); }
static void on_write_lock(void) { pthread_rwlock_wrlock(&shared); }
static void on_thread(void) { pthread_join(holder, NULL); }
static void on_child(void) { waitpid(child, NULL, 0); }
static void on_empty_pipe(void) { (void)!read(from_child[0], &(char){0}, 1); }
static void on_full_pipe(void) { (void)!write(to_child[1], calloc(1, 1 << 20), 1 << 20); }
static void on_fifo(void) { (void)!read(open("fifo", O_RDONLY), &(char){0}, 1); }
static void on_open(void) { open("unopened", O_RDONLY); }
static void on_flock(void) { flock(open("flocked", O_RDWR), LOCK_EX); }
static void on_fcntl(void) { fcntl(open("locked", O_RDWR), F_SETLKW, &(struct flock){F_WRLCK}); }

/* As malloc's lock is laid out: what follows the futex only looks like an owner. */
static void on_lookalike(void) { syscall(SYS_futex, (int[8]){2, 0, 77777, 1}, FUTEX_WAIT_PRIVATE, 2, NULL); }

static void *name_and_run(void *argument) {
    void **task = argument;
    prctl(PR_SET_NAME, task[0]);
    ((void (*)(void))task[1])();
    return NULL;
}

static pthread_t start(const char *name, void (*body)(void)) {
    pthread_t thread;
    void **task = malloc(2 * sizeof *task);
    task[0] = (void *)name, task[1] = body;
    pthread_create(&thread, NULL, name_and_run, task);
    return thread;
}

#define START(name) start(#name, on_##name)

int main(int argc, char **argv) {
    if (chdir(argv[1]) || pipe(from_child) || pipe(to_child) || mkfifo("fifo", 0600) || mkfifo("unopened", 0600)) abort();
    if (!(child = fork())) {
        prctl(PR_SET_NAME, "partner");
        flock(creat("flocked", 0600), LOCK_EX);
        fcntl(creat("locked", 0600), F_SETLKW, &(struct flock){F_WRLCK});
        open("fifo", O_RDWR);
        if (write(from_child[1], "", 1)) pause();
    }
    close(from_child[1]);
    close(to_child[0]);
    if (!read(from_child[0], &(char){0}, 1)) abort();

    pthread_mutexattr_t kinds[2];
    pthread_mutexattr_init(&kinds[0]);
    pthread_mutexattr_setrobust(&kinds[0], PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&robust, &kinds[0]);
    pthread_mutexattr_init(&kinds[1]);
    pthread_mutexattr_setprotocol(&kinds[1], PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&inheriting, &kinds[1]);
    pthread_barrier_init(&locked, NULL, 2);
    holder = start("holder", hold);
    pthread_barrier_wait(&locked);
    pthread_join(start("leaver", lock_and_leave), NULL);

    START(mutex), START(timed_mutex), START(robust), START(inheriting), START(orphan), START(read_lock);
    START(write_lock), START(thread), START(child), START(empty_pipe), START(full_pipe), START(fifo), START(open);
    START(flock), START(fcntl), START(lookalike);
    ready();
    pause();
}
