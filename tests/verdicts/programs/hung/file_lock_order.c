/* Two processes lock the same two files in opposite orders. */
#include <fcntl.h>
#include <sys/file.h>

#include "ready.h"

int main(void) {
    int there[2], back[2];
    char byte = 0;
    if (pipe(there) || pipe(back)) return 1;
    int is_child = fork() == 0;
    allow_tracing();
    flock(open(is_child ? "index.lock" : "data.lock", O_CREAT | O_RDWR, 0600), LOCK_EX);
    if (write(is_child ? back[1] : there[1], &byte, 1) < 1 || read(is_child ? there[0] : back[0], &byte, 1) < 1) return 2;
    if (is_child) ready();
    return flock(open(is_child ? "data.lock" : "index.lock", O_RDWR), LOCK_EX); /* culprit */
}
