// At -O2 the variables of `iterate` are in floating-point registers. With an argument, a signal's handler then sleeps.
#include <signal.h>
#include <unistd.h>

#include "ready.h"

static volatile int is_iterating, is_done;
static volatile double start = 2.5, zero, result;
static volatile float single;

static void rest(int number) {
    (void)number;
    if (!is_iterating) {
        ualarm(1000, 0);
        return;
    }
    // The handler's own numbers must not be taken for those that it interrupted.
    result = start * 7 + zero;
    ready();
    for (;;) pause();
}

__attribute__((noinline)) static void iterate(double step, float scale, double residual) {
    while (!is_done) {
        result = step;
        single = scale;
        result = residual;
        is_iterating = 1;
    }
}

int main(int count, char **arguments) {
    (void)arguments;
    if (count > 1) {
        signal(SIGALRM, rest);
        ualarm(1000, 0);
    } else {
        ready();
    }
    iterate(start, start / 10, zero / zero);
}
