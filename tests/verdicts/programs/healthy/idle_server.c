/* A server with no clients: one thread in epoll, a pool on a condition, and the main thread waiting for shutdown. */
#include <pthread.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "ready.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_request = PTHREAD_COND_INITIALIZER;

static void *serve(void *unused) {
    pthread_mutex_lock(&lock);
    for (;;) pthread_cond_wait(&has_request, &lock);
    return unused;
}

static void *dispatch(void *unused) {
    struct epoll_event event = {.events = EPOLLIN};
    struct sockaddr_un address = {AF_UNIX, "server.sock"};
    int clients = epoll_create1(0), listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 1)) return unused;
    epoll_ctl(clients, EPOLL_CTL_ADD, listener, &event);
    for (;;) {
        if (epoll_wait(clients, &event, 1, -1) > 0) pthread_cond_signal(&has_request);
    }
    return unused;
}

int main(void) {
    pthread_t thread;
    sem_t shutdown;
    sem_init(&shutdown, 0, 0);
    for (int i = 0; i < 4; i++) pthread_create(&thread, NULL, serve, NULL);
    pthread_create(&thread, NULL, dispatch, NULL);
    ready();
    return sem_wait(&shutdown);
}
