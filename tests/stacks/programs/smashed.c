/* main > outer > victim > park, where the argument says how victim's frame record is ruined. Needs frame pointers. */
#include "scene.h"

NOINLINE void park(void) { sleep_forever(); }

NOINLINE void victim(const char *how) {
    void *volatile *record = __builtin_frame_address(0);
    if (strcmp(how, "text") == 0) record[0] = record[1] = (void *)0x4141414141414141;
    if (strcmp(how, "zeros") == 0) record[0] = record[1] = NULL;
    if (strcmp(how, "function") == 0) record[1] = (void *)park;
    if (strcmp(how, "cycle") == 0) record[0] = (void *)record;
    park();
    NO_TAIL_CALL();
}

NOINLINE void outer(const char *how) {
    volatile char array[strlen(how)];
    victim(how);
    array[0] = 0;
}

int main(int argc, char **argv) {
    outer(argv[1]);
    return 1;
}
