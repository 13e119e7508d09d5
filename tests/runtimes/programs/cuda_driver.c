/* cuda_driver parked|wedged: starts NVIDIA's driver library, whose first control request is never answered. */
#define _GNU_SOURCE
#include "nvidia.h"
#include "park.h"
#include "ready.h"

int cuInit(unsigned flags);

NOINLINE static int start_device(void) {
    int status = cuInit(0); /* starts the driver */
    NO_TAIL_CALL();
    return status;
}

int main(int argc, char **argv) {
    (strcmp(argv[1], "wedged") ? park_ioctl : wedge_ioctl)(NV_ESC_RM_CONTROL);
    ready();
    say("cuInit gave %d", start_device());
}
