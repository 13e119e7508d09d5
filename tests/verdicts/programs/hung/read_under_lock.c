/* One thread waits for a reply that never comes with the connection's lock held, and all the others queue behind it. */
#include <pthread.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "ready.h"

static pthread_mutex_t connection_lock = PTHREAD_MUTEX_INITIALIZER;
static int connection[2];

static void *query(void *unused) {
    char reply;
    pthread_mutex_lock(&connection_lock);
    recv(connection[0], &reply, 1, 0); /* culprit */
    pthread_mutex_unlock(&connection_lock);
    return unused;
}

int main(void) {
    pthread_t threads[8];
    socketpair(AF_UNIX, SOCK_STREAM, 0, connection);
    setsockopt(connection[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){3600}, sizeof(struct timeval));
    for (int i = 0; i < 8; i++) pthread_create(&threads[i], NULL, query, NULL);
    while (pthread_mutex_trylock(&connection_lock) == 0) {
        pthread_mutex_unlock(&connection_lock);
        usleep(1000);
    }
    ready();
    query(NULL);
}
