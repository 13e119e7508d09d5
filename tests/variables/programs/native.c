/* Variables of every kind that C has, in a chain of calls. Their values come from `argc`, which is 1. */
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "native_wait.h"

enum phase { FAILED = -1, READING, SOLVING = 200 };

struct limits {
    int low, high;
};

struct solver {
    int step;
    double residual;
    enum phase phase;
    const char *method;
    char label[8];
    struct limits limits;
    unsigned level : 3;
    int offset : 5;
    struct {
        short hidden;
    };
    union {
        int whole;
        float part;
    } either;
    struct solver *next;
};

static inline __attribute__((always_inline)) void inlined(int twice, const struct limits *bounds) {
    long sum = twice + bounds->high;
    rest();
    KEEP(sum);
    KEEP(twice);
}

NOINLINE void scopes(int count) {
    int shadowed = count;
    struct limits split = {count + 1, count + 2};
    {
        int closed = count * 3;
        KEEP(closed);
    }
    for (int i = 0; i < count; i++) {
        int shadowed = i + 100;
        if (i == 4) inlined(2 * i, &split);
        KEEP(shadowed);
    }
    int later = shadowed + 1;
    KEEP(later);
    KEEP(split.low);
    KEEP(split.high);
}

NOINLINE void kinds(int one, struct solver *solver) {
    static int calls;
    const int constant = -42;
    int8_t tiny = -one;
    uint16_t port = 65534 + one;
    int64_t lowest = INT64_MIN + one;
    uint64_t highest = UINT64_MAX - one;
    bool done = one;
    float ratio = one / 10.0f;
    double residual = one * NAN;
    long double wide = one * -2.5L;
    enum phase phase = -one, unnamed = 7 * one;
    const char *text = one ? "caf\xc3\xa9" : "", *nothing = one ? NULL : "", *wild = (char *)(long)one;
    char buffer[1024];
    int grid[10] = {one, 2, 3, 4, 5, 6, 7, 8, 9, 10};
    short row[one + 2];
    for (int i = 0; i < one + 2; i++) row[i] = 10 + i;
    KEEP(row);
    calls += one;
    memset(buffer, 'x', sizeof buffer);
    KEEP(buffer);
    scopes(5 + one);
    KEEP(tiny); KEEP(port); KEEP(lowest); KEEP(highest); KEEP(done); KEEP(phase); KEEP(unnamed); KEEP(text);
    KEEP(nothing); KEEP(wild); KEEP(grid); KEEP(row); KEEP(buffer); KEEP(solver); KEEP(calls); KEEP(constant);
    say("%f %f %Lf", ratio, residual, wide);
}

/* With optimization its arguments are gone, and only its caller knows them. */
NOINLINE void forgets(int tag, double scale, long passed_on, struct solver *solver) {
    KEEP(tag);
    KEEP(passed_on);
    kinds(scale > 0, solver);
    NO_TAIL_CALL();
}

NOINLINE void passes_on(long number, struct solver *solver) {
    forgets(77, 1.5, number, solver);
    NO_TAIL_CALL();
}

/* Its caller's call says 10, and jumps have brought it back here with 8. */
void bounce(int turns, struct solver *solver);

NOINLINE void reentered(int turns, struct solver *solver) {
    if (turns > 8) return bounce(turns - 1, solver);
    passes_on(123456789012, solver);
    NO_TAIL_CALL();
}

NOINLINE void bounce(int turns, struct solver *solver) {
    reentered(turns, solver);
}

/* `main` seems to have called it with 20, but that call was to the next function, which passed 21. */
NOINLINE void jumped_to(int amount, struct solver *solver) {
    KEEP(amount);
    reentered(10, solver);
    NO_TAIL_CALL();
}

NOINLINE void jumps(int amount, struct solver *solver) {
    jumped_to(amount + 1, solver);
}

int main(int argc, char **argv) {
    struct solver state = {6, 0.125, SOLVING, "jacobi", "12345678", {1, 2}, 5, -3, {9}, {0}, NULL};
    jumps(20, &state);
    return argc + !argv;
}
