/* Waits for more children than are sampled unasked. */
#include <sys/wait.h>

#include "ready.h"

int main(void) {
    for (int child = 0; child < 300; child++)
        if (!fork()) pause();
    ready();
    return wait(NULL);
}
