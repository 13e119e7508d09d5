/* Prints the addresses of two pages. After a line of input, a device's mapping takes the place of the second. */
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "ready.h"

static int stays = 7;

int main(void) {
    long page = sysconf(_SC_PAGESIZE);
    int *replaced = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ready();
    dprintf(1, "%lu %lu\n", (unsigned long)&stays, (unsigned long)replaced);
    getchar();
    struct perf_event_attr dummy = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .exclude_kernel = 1};
    int event = syscall(SYS_perf_event_open, &dummy, 0, -1, -1, 0);
    *replaced = 1;
    if (mmap(replaced, page, PROT_READ, MAP_SHARED | MAP_FIXED, event, 0) == MAP_FAILED) abort();
    dprintf(1, "replaced\n");
    getchar();
}
