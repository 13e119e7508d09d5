/* A computation that changes no general register and no memory. */
#include "ready.h"

int main(void) {
    double angle = 0;
    ready();
    while (angle < 1e300) angle += 1e-3;
    return angle > 0;
}
