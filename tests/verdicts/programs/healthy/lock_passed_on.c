/* A parent locks a file, leaves the lock to its child, and locks again to learn when the child's work is done. */
#include <fcntl.h>
#include <sys/file.h>

#include "ready.h"

static volatile long steps;

int main(void) {
    int lock = creat("lock", 0600);
    flock(lock, LOCK_EX);
    if (fork() == 0) {
        allow_tracing();
        while (steps >= 0) steps++;
        return 0;
    }
    close(lock);
    ready();
    return flock(open("lock", O_RDWR), LOCK_EX);
}
