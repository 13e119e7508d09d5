/* A loader thread gives up and ends with the lock held. */
#include <pthread.h>

#include "ready.h"

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static void *load_table(void *path) {
    pthread_mutex_lock(&table_lock);
    if (access(path, R_OK)) pthread_exit(NULL);
    pthread_mutex_unlock(&table_lock);
    return NULL;
}

int main(void) {
    pthread_t loader;
    pthread_create(&loader, NULL, load_table, "/no/such/table");
    pthread_join(loader, NULL);
    ready();
    pthread_mutex_lock(&table_lock); /* culprit */
    return puts("loaded");
}
