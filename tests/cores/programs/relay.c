/* A library in the middle of each thread's stack. A build with -DOTHER has other names and other frames. */
#ifdef OTHER
#define inner impostor
#define ROOM 200
#else
#define ROOM 600
#endif

__attribute__((noinline)) static void inner(void (*callee)(void)) {
    volatile char room[ROOM];
    room[0] = 0;
    callee();
    room[1] = room[0];
}

void relay(void (*callee)(void)) {
    inner(callee);
    __asm__ volatile("");
}
