/* busy MODE: a spinner whose stack is "shallow", "deep" or right below a "device". */
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "ready.h"

enum { STACK = 1 << 20 };

static volatile unsigned long rounds;

NOINLINE void descend(long depth) {
    volatile char frame[4096] = {0};
    if (depth) descend(depth - 1);
    while (!frame[0]) rounds++;
}

static void *spin(void *depth) {
    prctl(PR_SET_NAME, "spinner");
    descend((long)depth);
    return NULL;
}

int main(int count, char **arguments) {
    const char *mode = arguments[count - 1];
    long page = sysconf(_SC_PAGESIZE);
    char *stack = mmap(NULL, STACK + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack + STACK, page, PROT_NONE);
    if (!strcmp(mode, "device")) {
        struct perf_event_attr dummy = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .exclude_kernel = 1};
        int event = syscall(SYS_perf_event_open, &dummy, 0, -1, -1, 0);
        if (mmap(stack + STACK, page, PROT_READ, MAP_SHARED | MAP_FIXED, event, 0) == MAP_FAILED) abort();
    }
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, STACK);
    pthread_create(&thread, &attributes, spin, (void *)(strcmp(mode, "deep") ? 0L : 40L));
    while (!rounds) usleep(100);
    ready();
    getchar();
}
