/* Like a garbage collector, it faults on purpose, and its handler mends the fault. */
#include <signal.h>
#include <sys/mman.h>

#include "ready.h"

static volatile char *page;
static volatile long marked;

static void on_fault(int signal) {
    for (int i = 0; i < 100000; i++) marked++;
    mprotect((void *)page, 1, PROT_READ | PROT_WRITE);
}

int main(void) {
    page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, on_fault);
    ready();
    for (;;) {
        *page = 1;
        mprotect((void *)page, 1, PROT_NONE);
    }
}
