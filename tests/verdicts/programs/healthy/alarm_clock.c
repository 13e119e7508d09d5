/* A periodic job, whose next turn the handler of SIGALRM starts. */
#include <semaphore.h>
#include <signal.h>

#include "ready.h"

static sem_t is_due;

static void ring(int number) {
    (void)number;
    sem_post(&is_due);
}

int main(void) {
    sem_init(&is_due, 0, 0);
    signal(SIGALRM, ring);
    ready();
    for (;;) {
        alarm(3600);
        while (sem_wait(&is_due)) {}
    }
}
