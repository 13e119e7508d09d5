/* rocr blocked|spinning: waits in ROCr for a signal that never comes. */
#include <hsa/hsa_ext_amd.h>
#include <string.h>

#include "ready.h"

NOINLINE static int await_kernel(hsa_signal_t done, hsa_wait_state_t how) {
    int value = hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, how); /* waits */
    NO_TAIL_CALL();
    return value;
}

static bool on_signal(hsa_signal_value_t value, void *context) {
    return false;
}

int main(int argc, char **argv) {
    hsa_signal_t done, other;
    if (hsa_init() || hsa_signal_create(1, 0, NULL, &done)) return 1;
    /* This starts ROCr's event thread, which a process with a GPU always has. */
    if (hsa_signal_create(1, 0, NULL, &other)) return 2;
    if (hsa_amd_signal_async_handler(other, HSA_SIGNAL_CONDITION_EQ, 0, on_signal, NULL)) return 3;
    ready();
    return await_kernel(done, strcmp(argv[1], "spinning") ? HSA_WAIT_STATE_BLOCKED : HSA_WAIT_STATE_ACTIVE);
}
