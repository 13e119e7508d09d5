/* One long computation that never leaves its function and stores nothing. */
#include "ready.h"

int main(void) {
    unsigned long state = 1;
    ready();
    while (state) state = state * 6364136223846793005UL + 1442695040888963407UL;
    return state;
}
