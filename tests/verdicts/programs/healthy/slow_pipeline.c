/* The producer is blocked on a full pipe for the whole run, since the consumer takes a byte at a time. */
#include "ready.h"

static char records[1 << 20];

int main(void) {
    int ends[2];
    if (pipe(ends)) return 1;
    if (fork() == 0) {
        close(ends[1]);
        ready();
        while (read(ends[0], records, 1) == 1) usleep(50000);
        return 0;
    }
    allow_tracing();
    close(ends[0]);
    return write(ends[1], records, sizeof records) < 0;
}
