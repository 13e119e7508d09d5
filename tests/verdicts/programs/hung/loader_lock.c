/* A callback of dl_iterate_phdr, which runs with the loader's lock held, waits for a thread that needs that lock. */
#define _GNU_SOURCE
#include <link.h>
#include <pthread.h>

#include "ready.h"

static int ignore(struct dl_phdr_info *module, size_t size, void *unused) {
    return 0;
}

static void *index_symbols(void *unused) {
    dl_iterate_phdr(ignore, NULL); /* culprit */
    return unused;
}

static int register_module(struct dl_phdr_info *module, size_t size, void *unused) {
    pthread_t thread;
    pthread_create(&thread, NULL, index_symbols, NULL);
    ready();
    return pthread_join(thread, NULL);
}

int main(void) {
    return dl_iterate_phdr(register_module, NULL);
}
