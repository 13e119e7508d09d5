/* Frames of every shape, to be built with frame pointers. */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "scene.h"

volatile int size = 4000, choice = 3;

NOINLINE void use(volatile void *data) { NO_TAIL_CALL(); }

NOINLINE void fixed(void) {
    char buffer[3000];
    use(buffer);
    sleep_forever();
}

NOINLINE void in_a_switch(void) {
    for (ready();;) switch (choice) {
        case 0: use("zero"); break;
        case 1: size++; break;
        case 2: size *= 3; break;
        case 3: pause(); break;
        case 4: size -= 7; break;
        case 5: size ^= 9; break;
        case 6: return;
    }
}

/* Sleeps with arguments on the stack that its caller pushed for it. */
NOINLINE __attribute__((optimize("omit-frame-pointer"))) void takes_many(long a, long b, long c, long d, long e, long f,
                                                                         long g, long h, long i, long j, long k) {
    sleep_forever();
}

NOINLINE void pushes_arguments(void) {
    takes_many(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11);
    NO_TAIL_CALL();
}

NOINLINE void realigned(void) {
    _Alignas(256) char buffer[256];
    use(buffer);
    sleep_forever();
}

NOINLINE void with_array(void) {
    char array[size];
    use(array);
    sleep_forever();
}

/* Leaves return addresses, each in a frame record, where the array will be. */
NOINLINE void litter(int depth) {
    volatile char spacer[64];
    use(spacer);
    if (depth > 0) litter(depth - 1);
    NO_TAIL_CALL();
}

NOINLINE void array_over_litter(void) {
    litter(20);
    with_array();
    NO_TAIL_CALL();
}

NOINLINE void recurs(int depth) {
    char array[size];
    use(array);
    if (depth == 0) sleep_forever();
    recurs(depth - 1);
    NO_TAIL_CALL();
}

NOINLINE void arrays_in_recursion(void) {
    recurs(2);
    NO_TAIL_CALL();
}

NOINLINE void descend(int depth) {
    if (depth == 0) fixed();
    descend(depth - 1);
    NO_TAIL_CALL();
}

NOINLINE void in_a_coroutine(void) {
    static ucontext_t home, away;
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    makecontext(&away, fixed, 0);
    swapcontext(&home, &away);
}

/* On Arm this wrapper is a leaf, whose return address is in a register only. */
#define sleep_in_a_leaf() syscall(SYS_futex, &choice, FUTEX_WAIT, choice, NULL)

NOINLINE void one_call(void) {
    for (ready();;) sleep_in_a_leaf(); /* one call */
}

NOINLINE void two_calls(void) {
    syscall(SYS_getpid);
    for (ready();;) sleep_in_a_leaf();
}

NOINLINE void through_a_pointer(void) {
    static void (*volatile pointer)(void) = one_call;
    pointer();
    NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    SCENE(fixed);
    SCENE(in_a_switch);
    SCENE(pushes_arguments);
    SCENE(realigned);
    SCENE(array_over_litter);
    SCENE(arrays_in_recursion);
    SCENE(in_a_coroutine);
    SCENE(one_call);
    SCENE(two_calls);
    SCENE(through_a_pointer);
    if (strcmp(argv[1], "deep") == 0) descend(atoi(argv[2]));
    return 1;
}
