/* Calls of many kinds, to be stepped through one instruction at a time between two stops. */
#include <signal.h>
#include <sys/ptrace.h>
#include <time.h>

#include "scene.h"

volatile int sink;

NOINLINE int compare(const void *one, const void *other) { return *(int *)one - *(int *)other; }

NOINLINE int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

NOINLINE int sum(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j) {
    return fibonacci(a) + b + c + d + e + f + g + h + i + j;
}

NOINLINE int sorts(int count) {
    int array[count];
    for (int i = 0; i < count; i++) array[i] = i * 7 % 5;
    qsort(array, count, sizeof *array, compare);
    return array[1];
}

NOINLINE int formats(int number) {
    _Alignas(64) char text[300];
    snprintf(text, sizeof text, "%d", number);
    return text[0] + fibonacci(2);
}

/* For other clocks the vDSO starts again if a tick came meanwhile, which between slow steps it always has. */
NOINLINE int tells_time(int unused) {
    struct timespec now;
    return clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now) + 1;
}

NOINLINE int jumps(int n) { return fibonacci(n + 1); }

int (*volatile table[])(int) = {fibonacci, sorts, formats, jumps};

NOINLINE int chooses(int choice) {
    switch (choice) {
        case 0: return sorts(4) + 1;
        case 1: return formats(42) * 3;
        case 2: return sum(3, 2, 3, 4, 5, 6, 7, 8, 9, 10) - 1;
        case 3: return jumps(2);
        case 4: return tells_time(0) ^ 5;
        default: return table[choice - 5](3) + 2;
    }
}

int main(void) {
    ptrace(PTRACE_TRACEME, 0, 0, 0);
    say("ready");
    raise(SIGSTOP);
    for (int choice = 0; choice < 9; choice++) sink = chooses(choice);
    return 0;
}
