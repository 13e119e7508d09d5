/* Sleeps under names that mean something to terminals, HTML, XML and folded stacks, and with a secret on its stack. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "ready.h"

/* The build renames this function, and strips the debug information that would tell its first name. */
NOINLINE void renamed(void) {
    volatile char secret[64];
    strcpy((char *)secret, getenv("API_TOKEN"));
    for (;;) pause();
}

static void *start(void *name) {
    pthread_setname_np(pthread_self(), name);
    renamed();
    return NULL;
}

int main(void) {
    char *names[] = {"\033[2J\a;x\ny 7", "</script><b>&\"", "\xff\xc2\x9b\xe2\x80\xae\xe8\xa8\x88"};
    for (int index = 0; index < 3; index++) {
        pthread_t thread;
        pthread_create(&thread, NULL, start, names[index]);
    }
    ready();
    renamed();
}
