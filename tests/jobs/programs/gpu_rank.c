/* A rank that waits for its GPU, or with the argument `works` one that computes. It opens the file DEVICE, if that is set. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "ready.h"

void start_ras(void);
void cudaStreamSynchronize(void);

int main(int, char **arguments) {
    if (getenv("DEVICE") && open(getenv("DEVICE"), O_RDWR | O_CREAT, 0600) < 0) abort();
    start_ras();
    ready();
    if (!strcmp(arguments[1], "works"))
        for (volatile double sum = 1;; sum = sum * 1.5 + 1) continue;
    cudaStreamSynchronize();
    NO_TAIL_CALL();
}
