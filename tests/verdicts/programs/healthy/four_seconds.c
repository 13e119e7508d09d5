/* Each step waits 4 s for an interrupt, as for a long GPU kernel, and then goes on. */
#include <semaphore.h>
#include <signal.h>
#include <time.h>

#include "ready.h"

static sem_t done;

static void on_interrupt(int signal) {
    (void)signal;
    sem_post(&done);
}

int main(void) {
    sem_init(&done, 0, 0);
    signal(SIGIO, on_interrupt);
    timer_t device;
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGIO}, &device);
    ready();
    for (int step = 0;; step++) {
        timer_settime(device, 0, &(struct itimerspec){.it_value.tv_sec = 4}, NULL);
        while (sem_wait(&done)) {}
        say("step %d", step);
    }
}
