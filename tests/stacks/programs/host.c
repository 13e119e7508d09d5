/* Loads the library at the first argument and calls its `outer`. The second argument says how. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include "scene.h"

NOINLINE void *enter(void *library) {
    if (!library) fputs(dlerror(), stderr), exit(1);
    ((void (*)(int))dlsym(library, "outer"))(0);
    return NULL;
}

int main(int argc, char **argv) {
    const char *how = argc > 2 ? argv[2] : "";
    char path[64];
    if (strcmp(how, "memfd") == 0) {
        int copy = memfd_create("plugin", 0);
        sendfile(copy, open(argv[1], O_RDONLY), NULL, 1 << 30);
        snprintf(argv[1] = path, sizeof path, "/proc/self/fd/%d", copy);
    }
    void *library = dlopen(argv[1], RTLD_NOW);
    if (strcmp(how, "twice") == 0) {
        mmap(NULL, 1 << 16, PROT_READ, MAP_PRIVATE, open(argv[1], O_RDONLY), 0);
        pthread_create(&(pthread_t){0}, NULL, enter, dlmopen(LM_ID_NEWLM, argv[1], RTLD_NOW));
    }
    enter(library);
    return 1;
}
