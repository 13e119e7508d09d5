/* What the programs in this folder share. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "ready.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Calls the function that the first argument names. */
#define SCENE(name) \
    if (strcmp(argv[1], #name) == 0) name()

/* Sleeps in a wrapper that does not save the frame pointer, so that a sleeper's is not on the stack. */
#define sleep_forever() \
    for (ready();;) pause()
