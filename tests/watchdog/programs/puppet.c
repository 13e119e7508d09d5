/* puppet STEP...: does each step in turn, then exits with status 7. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "ready.h"

static sem_t released;
static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;

static void release(int signal_number) { sem_post(&released); }

static void tell(int signal_number) { say("signal %d", signal_number); }

/* Stands in for a GPU that does not answer: a hang that the test can end. */
NOINLINE static void cudaDeviceSynchronize(void) {
    while (sem_wait(&released)) continue;
}

/* SIGUSR2 ends it. */
NOINLINE static void hang(void) {
    say("hanging");
    cudaDeviceSynchronize();
}

static long cpu_millis(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

NOINLINE static void work(long millis) {
    volatile unsigned long sum = 1;
    for (long end = cpu_millis() + millis; cpu_millis() < end;) {
        for (int step = 0; step < 1000000; step++) sum = sum * 3 + step;
    }
}

/* The kernel takes long to free these small pages, and the process cannot be stopped meanwhile. */
static void fill_memory(long mebibytes) {
    char *pages = mmap(NULL, mebibytes << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, mebibytes << 20, MADV_NOHUGEPAGE);
    for (long offset = 0; offset < mebibytes << 20; offset += 4096) pages[offset] = 1;
}

static void copy_a_line(void) {
    char line[100];
    size_t length = 0;
    for (long count; length < sizeof line && (count = read(STDIN_FILENO, line + length, 1));) {
        if (count == 1 && line[length++] == '\n') break;
    }
    say("read %.*s", (int)length - 1, line);
}

int main(int argc, char **argv) {
    sem_init(&released, 0, 0);
    signal(SIGUSR2, release);
    for (char **step = argv + 1; *step; step++) {
        if (!strcmp(*step, "ready")) ready_with("%d %d", getpid(), getppid());
        if (!strcmp(*step, "hang")) hang();
        if (!strcmp(*step, "work")) work(atol(*++step));
        if (!strcmp(*step, "fill-memory")) fill_memory(atol(*++step));
        if (!strcmp(*step, "sleep")) usleep(atol(*++step) * 1000);
        if (!strcmp(*step, "read")) copy_a_line();
        if (!strcmp(*step, "tell")) signal(atoi(*++step), tell);
        if (!strcmp(*step, "ignore")) signal(atoi(*++step), SIG_IGN);
        if (!strcmp(*step, "raise")) raise(atoi(*++step));
        if (!strcmp(*step, "close-output")) close(STDOUT_FILENO);
        if (!strcmp(*step, "deadlock")) pthread_mutex_lock(&held), pthread_mutex_lock(&held);
        /* The process that goes on is a grandchild in a session of its own, and the first one hangs. */
        if (!strcmp(*step, "orphan")) {
            if (fork()) cudaDeviceSynchronize();
            if (setsid(), fork()) _exit(0);
        }
        if (!strcmp(*step, "fill-stderr")) {
            int pipe = open("/proc/self/fd/2", O_WRONLY | O_NONBLOCK);
            while (write(pipe, ".", 1) == 1) continue;
        }
    }
    return 7;
}
