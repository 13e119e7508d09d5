/* A load sampler wakes once a minute from a timerfd and hands each sample to a writer thread. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>
static sem_t filled;
static double samples[5];

static void *writer(void *out) {
    for (int i = 0; i < 5; i++) {
        sem_wait(&filled);
        fprintf(out, "%.2f\n", samples[i]);
        fflush(out);
    }
    return NULL;
}

int main(void) {
    pthread_t thread;
    struct itimerspec period = {{60, 0}, {60, 0}};
    int fd = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(fd, 0, &period, NULL);
    sem_init(&filled, 0, 0);
    pthread_create(&thread, NULL, writer, fopen("load.csv", "w"));
    puts("READY");
    fflush(stdout);
    for (int i = 0; i < 5; i++) {
        unsigned long ticks;
        if (read(fd, &ticks, sizeof ticks) < 0) return 1;
        getloadavg(&samples[i], 1);
        sem_post(&filled);
    }
    return pthread_join(thread, NULL);
}
