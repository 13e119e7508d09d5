/* Built under two names of one length, it gives two libraries that load at the same address. */
#include <unistd.h>

void NAME(void) {
    static const int naps = NAPS;
    for (volatile int step = 0; step < 300000; step++) {}
    if (naps) usleep(300);
    __asm__ volatile("");
}
