/* A daemon whose main thread waits for SIGTERM: by polling a flag, or with an argument on a semaphore. */
#include <semaphore.h>
#include <signal.h>

#include "../hung/heartbeat.h"

static volatile sig_atomic_t stopping;
static sem_t stop;

static void on_term(int signal) {
    stopping = signal;
    sem_post(&stop);
}

int main(int count, char **arguments) {
    (void)arguments;
    sem_init(&stop, 0, 0);
    signal(SIGTERM, on_term);
    start_heartbeat();
    ready();
    if (count > 1) sem_wait(&stop);
    while (!stopping) usleep(10000);
}
