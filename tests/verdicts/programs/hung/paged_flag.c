/* Spins on a flag that nobody sets. Its child pages the flag out at one line of input, and in at the next. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "ready.h"

static void page(int faults, int memory, struct uffdio_range range) {
    while (getchar() != EOF) {
        if (fallocate(memory, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, range.len)) err(1, "fallocate");
        getchar();
        if (ioctl(faults, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){.range = range})) err(1, "UFFDIO_ZEROPAGE");
    }
    _exit(0);
}

int main(void) {
    size_t size = getpagesize();
    int memory = memfd_create("flag", 0), faults = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    if (faults < 0 || ftruncate(memory, size)) err(1, "userfaultfd");
    volatile int *loaded = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    *loaded = 0;
    struct uffdio_register region = {.range = {(size_t)loaded, size}, .mode = UFFDIO_REGISTER_MODE_MISSING};
    if (ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) || ioctl(faults, UFFDIO_REGISTER, &region)) {
        err(1, "UFFDIO_REGISTER");
    }
    if (!fork()) page(faults, memory, region.range);
    ready();
    while (!*loaded) {} /* culprit */
    return 0;
}
