/* A training loop and its checkpoint writer take the same two locks in opposite orders, and soon hang. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t weights = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t log_file = PTHREAD_MUTEX_INITIALIZER;

static void train_step(int step) {
    pthread_mutex_lock(&weights);
    usleep(100000);
    pthread_mutex_lock(&log_file);
    printf("step %d\n", step);
    fflush(stdout);
    pthread_mutex_unlock(&log_file);
    pthread_mutex_unlock(&weights);
}

static void *write_checkpoints(void *unused) {
    for (;;) {
        usleep(350000);
        pthread_mutex_lock(&log_file);
        pthread_mutex_lock(&weights);
        puts("checkpoint saved");
        pthread_mutex_unlock(&weights);
        pthread_mutex_unlock(&log_file);
    }
    return unused;
}

int main(void) {
    pthread_t writer;
    pthread_create(&writer, NULL, write_checkpoints, NULL);
    for (int step = 1;; step++) train_step(step);
}
