/* A site's own library waits for another model on a socket, as a server would for a client. */
#include <poll.h>
#include <sys/socket.h>

#include "ready.h"

NOINLINE static void await_coupler(int connection) {
    struct pollfd wanted = {connection, POLLIN};
    while (poll(&wanted, 1, 20) == 0) {}
}

int main(void) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    ready();
    await_coupler(ends[0]); /* culprit */
    return puts("coupled");
}
