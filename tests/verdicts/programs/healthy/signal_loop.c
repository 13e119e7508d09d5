/* Kernels of 50 ms, each awaited by spinning in ROCr. A thread plays the GPU. */
#include <hsa/hsa_ext_amd.h>
#include <pthread.h>

#include "ready.h"

static hsa_signal_t finished;

static void *device(void *unused) {
    for (;;) {
        usleep(50000);
        hsa_signal_add_screlease(finished, 1);
    }
    return unused;
}

int main(void) {
    pthread_t thread;
    if (hsa_init() || hsa_amd_signal_create(0, 0, NULL, HSA_AMD_SIGNAL_AMD_GPU_ONLY, &finished)) return 1;
    pthread_create(&thread, NULL, device, NULL);
    ready();
    for (long kernel = 1;; kernel++) {
        hsa_signal_wait_scacquire(finished, HSA_SIGNAL_CONDITION_GTE, kernel, UINT64_MAX, HSA_WAIT_STATE_ACTIVE);
    }
}
