/* main > outer > middle (inlined) > inner, which sleeps, or spins if given an argument. */
#include "scene.h"

volatile int done;

NOINLINE static void inner(int spins) {
    ready();
    if (spins)
        while (!done) {} /* spins */
    while (!done) pause(); /* sleeps */
}

ALWAYS_INLINE void middle(int spins) {
    inner(spins); /* calls inner */
    NO_TAIL_CALL();
}

NOINLINE void outer(int spins) {
    middle(spins); /* calls middle */
    NO_TAIL_CALL();
}

#ifndef LIBRARY
int main(int argc, char **argv) {
    outer(argc > 1); /* calls outer */
    return 0;
}
#endif
