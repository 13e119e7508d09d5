/* A worker that is held to 20 requests a second says when it is done. The argument says how. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

#include "ready.h"

enum { FILES = 100000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;
static sem_t cooled_down;
static atomic_int is_done, sent;

/* Only the server knows how many are left. */
static int send_next(void) { return getppid() != -1 && usleep(50000) == 0; }

static void *upload_and_signal(void *unused) {
    while (send_next()) {}
    pthread_mutex_lock(&lock);
    is_done = 1;
    pthread_cond_signal(&finished);
    pthread_mutex_unlock(&lock);
    return unused;
}

static void *upload_and_set_flag(void *unused) {
    while (send_next()) {}
    is_done = 1;
    return unused;
}

static void *upload_and_count(void *unused) {
    for (;; sent++) usleep(50000);
    return unused;
}

static void *back_off(void *unused) {
    sleep(3600);
    sem_post(&cooled_down);
    return unused;
}

int main(int count, char **arguments) {
    pthread_t thread;
    const char *way = arguments[count - 1];
    sem_init(&cooled_down, 0, 0);
    if (!strcmp(way, "condition")) {
        pthread_create(&thread, NULL, upload_and_signal, NULL);
        ready();
        pthread_mutex_lock(&lock);
        while (!is_done) pthread_cond_wait(&finished, &lock);
    } else if (!strcmp(way, "flag")) {
        pthread_create(&thread, NULL, upload_and_set_flag, NULL);
        ready();
        while (!is_done) usleep(2000);
    } else if (!strcmp(way, "count")) {
        pthread_create(&thread, NULL, upload_and_count, NULL);
        ready();
        while (sent < FILES) usleep(2000);
    } else {
        pthread_create(&thread, NULL, back_off, NULL);
        ready();
        sem_wait(&cooled_down);
    }
}
