#include "scene.h"

void finish(void), decoy(void);

NOINLINE void by_name(void) {
    finish();
    NO_TAIL_CALL();
}

NOINLINE void jumps(void) { by_name(); }

void (*pointer)(void);

NOINLINE void redirects(void) {
    pointer = decoy;
    by_name();
    NO_TAIL_CALL();
}

/* By the time of a sample, the pointer no longer says what was called. */
NOINLINE void through_a_pointer(void) {
    pointer();
    NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    pointer = redirects;
    SCENE(by_name);
    SCENE(jumps);
    SCENE(through_a_pointer);
    return 1;
}
