/* Each step waits 4 s for an interrupt, as for a long GPU kernel, and then goes on. */
#include <semaphore.h>
#include <signal.h>

#include "ready.h"

static sem_t done;

static void on_interrupt(int signal) {
    (void)signal;
    sem_post(&done);
}

int main(void) {
    sem_init(&done, 0, 0);
    signal(SIGALRM, on_interrupt);
    ready();
    for (int step = 0;; step++) {
        alarm(4);
        while (sem_wait(&done)) {}
        say("step %d", step);
    }
}
