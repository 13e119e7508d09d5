/* Two workers of an idle server take turns at accept, under a file lock that the next client will pass on. */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "ready.h"

int main(void) {
    struct sockaddr_un address = {AF_UNIX, "service"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), turn[2];
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 1) || pipe(turn)) return 1;
    int is_parent = fork(), lock = open("lock", O_CREAT | O_RDWR, 0600);
    char mark;
    if (is_parent && read(turn[0], &mark, 1) == 1) ready();
    for (;;) {
        flock(lock, LOCK_EX);
        allow_tracing();
        if (!is_parent && write(turn[1], "x", 1) != 1) return 1;
        close(accept(listener, NULL, NULL));
        flock(lock, LOCK_UN);
    }
}
