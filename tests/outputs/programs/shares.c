/* shares MILLISECONDS ROUNDS: in each round, the main thread spends 70% and 30% of the time in two functions, and a
 * second thread sleeps for half. It starts on a line of input. */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "ready.h"

/* Phases end by the clock, so that the shares hold however busy the machine is. */
static long period, first, last;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void spin_until(long end) {
    while (now() < end)
        for (volatile int turn = 0; turn < 10000; turn++) {}
}

NOINLINE static void seventy(long start) { spin_until(start + period / 10 * 7); NO_TAIL_CALL(); }
NOINLINE static void thirty(long start) { spin_until(start + period); NO_TAIL_CALL(); }
NOINLINE static void awake(long start) { spin_until(start + period / 2); NO_TAIL_CALL(); }

NOINLINE static void asleep(long start) {
    struct timespec end = {(start + period) / 1000000000L, (start + period) % 1000000000L};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
}

NOINLINE static void *half_asleep(void *unused) {
    for (long start = first; start < last; start += period) awake(start), asleep(start);
    return unused;
}

NOINLINE static void alternate(void) {
    for (long start = first; start < last; start += period) seventy(start), thirty(start);
}

int main(int argc, char **argv) {
    pthread_t thread;
    ready();
    getchar();
    period = atol(argv[1]) * 1000000;
    first = now();
    last = first + period * atol(argv[2]);
    pthread_create(&thread, NULL, half_asleep, NULL);
    say("started");
    alternate();
}
