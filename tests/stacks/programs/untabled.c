/* main > host > a function of untabled.S > park. Arguments: the function, then `linked`, `jit` or `named-jit`. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/mman.h>

#include "scene.h"

typedef void Code(void (*callee)(void), void *stack);

NOINLINE void park(void) { sleep_forever(); }

/* Leaves a whole chain of return addresses, after calls of both kinds, where the next callee's variables will be. */
NOINLINE void litter(int depth) {
    static void (*volatile again)(int) = litter;
    if (depth % 2 == 1) again(depth - 1);
    else if (depth > 0) litter(depth - 1);
    NO_TAIL_CALL();
}

NOINLINE void start_litter(void (*unused)(void), void *stack) {
    litter(31);
    NO_TAIL_CALL();
}

NOINLINE void host(Code *code, void *stack) {
    start_litter(NULL, NULL);
    code(park, stack);
    NO_TAIL_CALL();
}

static Code *compile(const char *name, char *code, int is_named) {
    char text[100];
    snprintf(text, sizeof text, "%s_end", name);
    size_t size = (char *)dlsym(RTLD_DEFAULT, text) - code;
    char *copy = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, code, size);
    __builtin___clear_cache(copy, copy + size);
    if (is_named) {
        snprintf(text, sizeof text, "/tmp/perf-%d.map", getpid());
        FILE *map = fopen(text, "w");
        fprintf(map, "%lx %zx freed long ago\n%lx %zx jit %s\n", (long)copy, size, (long)copy, size, name);
        fclose(map);
    }
    return (Code *)copy;
}

int main(int argc, char **argv) {
    Code *code = dlsym(RTLD_DEFAULT, argv[1]);
    if (strcmp(argv[2], "linked") != 0) code = compile(argv[1], (char *)code, strcmp(argv[2], "named-jit") == 0);
    if (strcmp(argv[1], "leaf_endless") == 0) ready();
    host(code, (char *)calloc(1, 1 << 20) + (1 << 19));
    return 1;
}
