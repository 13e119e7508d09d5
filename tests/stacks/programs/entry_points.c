/* A library whose entry points only jump to the code that does the work, as an OpenCL loader's do. */
#include "scene.h"

volatile int done;

NOINLINE static void do_the_work(void) {
    for (ready(); !done;) pause();
}

static void (*volatile dispatch)(void) = do_the_work;

void finish(void) { dispatch(); }

void decoy(void) { done = 1; }
