/* The process waits for a child that was not asked about. */
#include <sys/wait.h>

#include "ready.h"

int main(void) {
    if (fork() == 0) execlp("sleep", "sleep", "3600", NULL);
    ready();
    return wait(NULL);
}
