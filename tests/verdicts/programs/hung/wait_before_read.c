/* The parent waits for its child's end before it reads the pipe that the child fills. */
#include <sys/wait.h>

#include "ready.h"

static char results[1 << 20];

int main(void) {
    int ends[2];
    if (pipe(ends)) return 1;
    allow_tracing();
    if (fork() == 0) {
        close(ends[0]);
        ready();
        return write(ends[1], results, sizeof results) < 0; /* culprit */
    }
    close(ends[1]);
    wait(NULL);
    return read(ends[0], results, sizeof results) < 0;
}
