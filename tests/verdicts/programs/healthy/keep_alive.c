/* The main thread only keeps the process alive. */
#include "ready.h"

int main(void) {
    ready();
    for (;;) usleep(20000);
}
