/* An idle server whose event loop watches as many sockets as its argument says. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "ready.h"

int main(int count, char **words) {
    long wanted = atol(words[count - 1]);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){wanted + 64, wanted + 64})) return 1;
    struct sockaddr_un address = {AF_UNIX, "service"};
    int loop = epoll_create1(0), listener = socket(AF_UNIX, SOCK_STREAM, 0), pair[2];
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 1)) return 1;
    struct epoll_event event = {EPOLLIN};
    epoll_ctl(loop, EPOLL_CTL_ADD, listener, &event);
    for (long made = 0; made < wanted; made += 2) {
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair)) return 1;
        for (int end = 0; end < 2; end++) epoll_ctl(loop, EPOLL_CTL_ADD, pair[end], &event);
    }
    ready();
    for (;;) epoll_wait(loop, &event, 1, 100);
}
