/* Does seven parts of its work in one function and three in another, about a millisecond for both. */
#include "ready.h"

static void work(int parts) {
    for (volatile int turn = 0; turn < parts * 50000; turn++) {}
}

NOINLINE static void seventy(void) { work(7); NO_TAIL_CALL(); }
NOINLINE static void thirty(void) { work(3); NO_TAIL_CALL(); }

int main(void) {
    ready();
    for (;;) seventy(), thirty();
}
