/* A barrier asks a store how many have arrived, and sleeps between the answers, as torch's rendezvous does. */
#include <pthread.h>
#include <sys/socket.h>

#include "ready.h"

static int ends[2];

static void *serve(void *unused) {
    for (char arrived = 1;; usleep(40000))
        if (send(ends[1], &arrived, 1, 0) != 1) return unused;
}

NOINLINE void MPI_Barrier(void) {
    char arrived = 0;
    while (recv(ends[0], &arrived, 1, 0) == 1 && arrived < 2) usleep(20000);
}

int main(void) {
    pthread_t store;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || pthread_create(&store, NULL, serve, NULL)) return 1;
    ready();
    MPI_Barrier(); /* culprit */
    return 0;
}
