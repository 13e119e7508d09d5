/* Without optimization each variable has a slot, which holds what was there before until the variable is set. */
#include "native_wait.h"

#define CHECK(call)          \
    do {                     \
        int status = (call); \
        if (status) abort(); \
    } while (0)

static int receive(int turn) {
    if (turn == 3) rest();
    return 0;
}

static int in_declaration(int turn) {
    int before = turn + 1;
    int result = receive(turn);
    int after = result + before;
    return after - before;
}

static void in_macro(int turn) {
    CHECK(in_declaration(turn));
}

static void in_loop(void) {
    for (int turn = 0; turn < 5; turn++) in_macro(turn);
}

/* Called without end, so that samples find it in its prologue and epilogue too. */
static long add(long left, long right) {
    long sum = left + right;
    return sum + rand() % 1;
}

static long subtract(long minuend, long subtrahend) {
    long difference = minuend - subtrahend;
    return difference + rand() % 1;
}

int main(int argc, char **argv) {
    if (argc == 1) in_loop();
    ready();
    for (;;) KEEP(add(1, 2) + subtract(30, 20) + !argv);
}
