/* Prints the pid of a child that cannot finish its exit, as one that closes a wedged GPU cannot. Its memory is gone by
 * then. It is the first process of a pid namespace, and so waits for a second one, which its parent never collects. */
#define _GNU_SOURCE
#include <sched.h>

#include "ready.h"

int main(void) {
    int go[2];
    if (unshare(CLONE_NEWUSER | CLONE_NEWPID) || pipe(go)) return 1;
    pid_t first = fork();
    if (first == 0) return read(go[0], go, 1) != 1;
    if (fork() == 0) pause();
    if (write(go[1], "", 1) != 1) return 1;
    ready_with("%d", first);
    pause();
}
