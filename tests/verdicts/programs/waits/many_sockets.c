/* An idle server whose event loop watches as many sockets as its argument says. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "ready.h"

int main(int count, char **words) {
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    struct sockaddr_un address = {AF_UNIX, "service"};
    int loop = epoll_create1(0), listener = socket(AF_UNIX, SOCK_STREAM, 0), pair[2] = {0};
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 1)) return 1;
    struct epoll_event event = {EPOLLIN};
    epoll_ctl(loop, EPOLL_CTL_ADD, listener, &event);
    for (long made = 0; made < atol(words[count - 1]); made += 2) {
        /* At the limit a child keeps the sockets open, and so in the loop's set. */
        if (pair[1] + 8UL > files.rlim_max) {
            if (!fork()) pause();
            while (pair[1] > listener) close(pair[1]--);
        }
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair)) return 1;
        for (int end = 0; end < 2; end++) epoll_ctl(loop, EPOLL_CTL_ADD, pair[end], &event);
    }
    ready();
    for (;;) epoll_wait(loop, &event, 1, 100);
}
