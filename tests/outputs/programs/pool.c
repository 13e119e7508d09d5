// Three workers that wait alike, one thread that waits elsewhere, and with an argument a child process.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_barrier_t started;

static void *take_task(void *number) {
    long worker = (long)number;
    pthread_barrier_wait(&started);
    pause();
    return (void *)worker;
}

static void *flush_log(void *unused) {
    pthread_barrier_wait(&started);
    sleep(100000);
    return unused;
}

int main(int argc, char **argv) {
    (void)argv;
    int child = argc > 1 ? fork() : -1;
    if (child == 0) pause();
    pthread_t thread;
    pthread_barrier_init(&started, NULL, 5);
    for (long worker = 70; worker < 73; worker++) pthread_create(&thread, NULL, take_task, (void *)worker);
    pthread_create(&thread, NULL, flush_log, NULL);
    pthread_barrier_wait(&started);
    printf("ready %d\n", child);
    fflush(stdout);
    return pthread_join(thread, NULL);
}
