/* The main thread waits for a lock whose owner sleeps. SIGUSR2 ends the process with status 0. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

#include "ready.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t locked;

static void finish(int signal_number) { _exit(0); }

static void *back_off(void *unused) {
    pthread_mutex_lock(&lock);
    sem_post(&locked);
    sleep(600);
    pthread_mutex_unlock(&lock);
    return unused;
}

int main(void) {
    pthread_t owner;
    signal(SIGUSR2, finish);
    sem_init(&locked, 0, 0);
    pthread_create(&owner, NULL, back_off, NULL);
    sem_wait(&locked);
    ready_with("%d", getpid());
    return pthread_mutex_lock(&lock);
}
