/* Replaces code with a copy at the same address, and then runs chain.c's. Arguments: `all`, `page` or `other`, which
   copies a page and changes it; then `anonymous` or `memfd`. */
#define _GNU_SOURCE
#include <stdint.h>
#include <sys/mman.h>

#include "scene.h"

void outer(int spins);

int main(int argc, char **argv) {
    uintptr_t start, end, address = (uintptr_t)outer, page = getpagesize();
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%lx-%lx", &start, &end) == 2 && start <= address && address < end) break;
    if (strcmp(argv[1], "all") != 0) start = address / page * page, end = start + page;

    size_t size = end - start;
    int file = strcmp(argv[2], "memfd") == 0 ? memfd_create("huge", 0) : -1;
    if (file >= 0 && ftruncate(file, size) != 0) return 1;
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file, 0);
    memcpy(copy, (void *)start, size);
    /* The rest of the page is padding. */
    if (strcmp(argv[1], "other") == 0) copy[2048] ^= 1;
    __builtin___clear_cache(copy, copy + size);
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) return 1;
    outer(0);
    return 0;
}
