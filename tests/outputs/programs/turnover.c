/* turnover threads|children MILLISECONDS: starts one that often, for ever. Each lives for twenty such turns. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "ready.h"

enum { ALIVE = 20 };

static long turn_micros;

NOINLINE static void *serve_request(void *number) {
    char name[16];
    snprintf(name, sizeof name, "request-%ld", (long)number);
    pthread_setname_np(pthread_self(), name);
    usleep(ALIVE * turn_micros);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[ALIVE];
    turn_micros = atol(argv[2]) * 1000;
    if (!strcmp(argv[1], "child")) return allow_tracing(), serve_request(NULL), 0;
    ready();
    for (long turn = 0;; turn++, usleep(turn_micros)) {
        if (!strcmp(argv[1], "threads")) {
            if (turn >= ALIVE) pthread_join(threads[turn % ALIVE], NULL);
            if (pthread_create(&threads[turn % ALIVE], NULL, serve_request, (void *)turn)) return 1;
        } else {
            if (turn >= ALIVE) wait(NULL);
            if (!fork()) _exit(execl(argv[0], argv[0], "child", argv[2], NULL));
        }
    }
}
