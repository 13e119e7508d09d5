/* The parent collects children that only sleep. */
#include <sys/wait.h>

#include "ready.h"

int main(void) {
    for (int child = 0; child < 3; child++) {
        if (fork()) continue;
        allow_tracing();
        return sleep(600);
    }
    ready();
    while (wait(NULL) > 0) continue;
    return 0;
}
