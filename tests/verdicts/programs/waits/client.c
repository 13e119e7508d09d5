/* Talks to server.c. It takes the address to connect to, and how to behave. */
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/time.h>

#include "endpoint.h"
#include "ready.h"

static char reply[4096];

static void give_up(int number) { _exit(number); }

static void run_event_loop(int server) {
    int loop = epoll_create1(0), wake_up[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, wake_up);
    struct epoll_event event = {EPOLLIN};
    epoll_ctl(loop, EPOLL_CTL_ADD, wake_up[0], &event);
    epoll_ctl(loop, EPOLL_CTL_ADD, server, &event);
    while (epoll_wait(loop, &event, 1, 3600 * 1000) > 0 && recv(server, reply, sizeof reply, 0) > 0) {}
}

int main(int count, char **words) {
    const char *mode = words[count - 1];
    struct endpoint to = endpoint(words[1]);
    int server = socket(to.address.any.sa_family, SOCK_STREAM, 0);
    set_option(server, SO_SNDBUF, 4096);
    if (is(mode, "connects")) ready();
    if (connect(server, &to.address.any, to.length)) return 1;
    if (is(mode, "asks_with_timeout")) setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){3600}, sizeof(struct timeval));
    if (is(mode, "asks_with_alarm")) signal(SIGALRM, give_up), alarm(3600);
    ready();
    if (is(mode, "asks_when_told")) getchar();
    if (is(mode, "writes")) send_much(server);
    send(server, "GET /", 5, 0);
    if (is(mode, "asks_in_event_loop")) run_event_loop(server);
    for (;;) {
        if (is(mode, "asks_with_poll") || is(mode, "asks_again")) poll(&(struct pollfd){server, POLLIN}, 1, 3600 * 1000);
        if (recv(server, reply, sizeof reply, 0) <= 0) return 1;
        if (is(mode, "asks_again")) {
            poll(&(struct pollfd){server, POLLIN}, 1, 100);
            send(server, "GET /", 5, 0);
        }
    }
}
