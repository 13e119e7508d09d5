/* What the C and C++ programs of this suite share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

/* Tells the test, in the same way as harness.py. */
static inline void ready(void) {
    FILE *file = fopen(getenv("READY_FILE"), "a");
    if (!file) abort();
    fputs("ready\n", file);
    fclose(file);
}
