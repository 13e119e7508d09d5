// Calls the CUDA runtime, which starts the driver library, whose first control request is never answered.
#include "nvidia.h"
#include "park.h"
#include "ready.h"

NOINLINE static cudaError_t release_buffer(void *buffer) {
    cudaError_t status = cudaFree(buffer); /* frees */
    NO_TAIL_CALL();
    return status;
}

int main() {
    park_ioctl(NV_ESC_RM_CONTROL);
    ready();
    say("cudaFree gave %d", release_buffer(nullptr));
}
