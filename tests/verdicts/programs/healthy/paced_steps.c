/* A silent simulation at 50 steps a second, whose counter is in a register that its sleep does not show. */
#include "ready.h"

int main(void) {
    ready();
    for (long step = 0; step < 1000000; step++) usleep(20000);
}
