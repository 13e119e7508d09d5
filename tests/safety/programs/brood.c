/* brood COUNT: a parent that waits for that many children, which sleep for as long as it lives. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "ready.h"

int main(int count, char **arguments) {
    for (int left = atoi(arguments[1]); left > 0; left--) {
        if (fork()) continue;
        allow_tracing();
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sleep(3600);
        _exit(0);
    }
    ready();
    wait(NULL);
}
