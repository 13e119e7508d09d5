/* main > a scene > a signal > a handler that sleeps. A second argument asks for `info`, or an `alternate` stack. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>

#include "scene.h"

volatile int *volatile nowhere;

NOINLINE void handler(int signal) { sleep_forever(); }

NOINLINE void faults(void) {
    *nowhere = 1; /* faults */
    NO_TAIL_CALL();
}

NOINLINE void reads_past_a_file(void) {
    nowhere = mmap(NULL, 4096, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    exit(*nowhere);
}

NOINLINE void aborts(void) { abort(); }

NOINLINE void calls_nothing(void) {
    static void (*volatile wild)(void) = (void (*)(void))0x7123456000;
    wild(); /* calls nothing */
    NO_TAIL_CALL();
}

NOINLINE void is_interrupted(void) {
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 10000}, NULL);
    for (;;) {}
}

NOINLINE void faults_again(int signal) {
    faults();
    NO_TAIL_CALL();
}

NOINLINE void nests(void) {
    signal(SIGUSR1, faults_again);
    raise(SIGUSR1);
    NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    sigaltstack(&(stack_t){.ss_sp = calloc(1, 1 << 18), .ss_size = 1 << 18}, NULL);
    int flags = strcmp(argv[2], "info") == 0 ? SA_SIGINFO : strcmp(argv[2], "alternate") == 0 ? SA_ONSTACK : 0;
    for (int *signal = (int[]){SIGSEGV, SIGBUS, SIGABRT, SIGVTALRM, 0}; *signal; signal++)
        sigaction(*signal, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    SCENE(faults);
    SCENE(reads_past_a_file);
    SCENE(aborts);
    SCENE(calls_nothing);
    SCENE(is_interrupted);
    SCENE(nests);
    return 1;
}
