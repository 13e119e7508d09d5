/* A forked child needs what other threads of its parent had: their team, or a lock that names no owner. */
#include <omp.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/wait.h>

#include "ready.h"

static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static sem_t is_reading;
static volatile int members;

static void count_members(void) {
#pragma omp parallel num_threads(2)
#pragma omp atomic
    members++;
}

static void *read_table(void *unused) {
    pthread_rwlock_rdlock(&table);
    sem_post(&is_reading);
    sleep(3600);
    return unused;
}

int main(int count, char **words) {
    const char *mode = words[count - 1];
    pthread_t reader;
    sem_init(&is_reading, 0, 0);
    if (!strcmp(mode, "team")) count_members();
    if (!strcmp(mode, "lock")) pthread_create(&reader, NULL, read_table, NULL), sem_wait(&is_reading);
    if (fork()) return wait(NULL) < 0;
    /* Here the child has only itself to blame. */
    if (!strcmp(mode, "own_lock")) pthread_rwlock_rdlock(&table);
    ready();
    if (!strcmp(mode, "team")) count_members();
    pthread_rwlock_wrlock(&table);
}
