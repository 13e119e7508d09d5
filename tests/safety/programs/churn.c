/* churn threads|forks|execs|libraries [FIRST.so SECOND.so]: changes all the time, until its input ends. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "ready.h"

static char **arguments;

NOINLINE void *work(void *steps) {
    for (volatile long step = 0; step < (long)steps; step++) {}
    return NULL;
}

NOINLINE void *short_life(void *microseconds) {
    work((void *)100000);
    usleep((long)microseconds);
    return NULL;
}

static void threads(void) {
    /* Now and then they live long enough to be seen by a hangprobe that is slow, as under emulation. */
    static unsigned rounds;
    long microseconds = ++rounds % 64 ? 200 : 50000;
    pthread_t threads[4];
    for (int index = 0; index < 4; index++)
        if (pthread_create(&threads[index], NULL, short_life, (void *)microseconds)) abort();
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
}

NOINLINE void forks(void) {
    int status;
    pid_t child = fork();
    if (!child) _exit(7);
    work((void *)500000);
    if (waitpid(child, &status, 0) != child || !WIFEXITED(status) || WEXITSTATUS(status) != 7) abort();
}

static void *replace_process(void *unused) {
    work((void *)3000000);
    execl(arguments[0], arguments[0], "execs", "again", NULL);
    abort();
}

/* From a thread other than the main one, which then takes over the main thread's id. */
static void execs(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, replace_process, NULL);
    for (;;) work((void *)1000);
}

static inline __attribute__((always_inline)) void visit(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(library, name))();
    dlclose(library);
}

NOINLINE void call_first(void) { visit(arguments[2], "in_first"); }

NOINLINE void call_other(void) { visit(arguments[3], "in_other"); }

static void libraries(void) {
    call_first();
    call_other();
}

int main(int argc, char **argv) {
    arguments = argv;
    const char *mode = argv[1];
    allow_tracing();
    if (argc != 3) ready();
    while (!poll(&(struct pollfd){0, POLLIN}, 1, 0))
        (!strcmp(mode, "threads") ? threads : !strcmp(mode, "forks") ? forks : !strcmp(mode, "execs") ? execs : libraries)();
    say("finished");
}
