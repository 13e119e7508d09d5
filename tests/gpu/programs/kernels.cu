// kernels synchronize|free|healthy spin|yield|block: what to do, and how the driver is to wait for the GPU.
//
// The first two wait behind a kernel that never ends. The third runs kernels and checks each result, until a line of
// input asks how many it has checked.
#include <cstdlib>
#include <cstring>
#include <poll.h>

#include "ready.h"

#define CHECK(call)                                                           \
    if (cudaError_t status = (call)) {                                        \
        fprintf(stderr, "%s failed: %s\n", #call, cudaGetErrorString(status)); \
        exit(1);                                                              \
    }

constexpr int BLOCKS = 16, THREADS = 256, CELLS = BLOCKS * THREADS;
constexpr unsigned STEPS = 100000, FACTOR = 1664525;

__global__ void await_zero(volatile unsigned *cell) {
    while (*cell) {}
}

__global__ void advance(volatile unsigned *cells) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    for (unsigned step = 0; step < STEPS; step++) cells[index] = cells[index] * FACTOR;
}

NOINLINE static void await_device() {
    CHECK(cudaDeviceSynchronize()) /* synchronizes */
}

NOINLINE static void release_buffer(void *buffer) {
    CHECK(cudaFree(buffer)) /* frees */
}

static bool is_asked() {
    pollfd input = {STDIN_FILENO, POLLIN, 0};
    return poll(&input, 1, 0) > 0;
}

static void iterate(unsigned *device, unsigned *host) {
    unsigned factor_of_round = 1, factor = 1;
    for (unsigned step = 0; step < STEPS; step++) factor_of_round *= FACTOR;
    long rounds = 0, wrong = 0;
    for (; !is_asked(); rounds++) {
        advance<<<BLOCKS, THREADS>>>(device);
        CHECK(cudaGetLastError())
        await_device();
        CHECK(cudaMemcpy(host, device, CELLS * sizeof *host, cudaMemcpyDeviceToHost))
        factor *= factor_of_round;
        for (unsigned index = 0; index < CELLS; index++) wrong += host[index] != (2 * index + 1) * factor;
        if (rounds == 0) ready();
    }
    say("%ld %ld", rounds, wrong);
}

int main(int, char **argv) {
    const char *work = argv[1], *waiting = argv[2];
    CHECK(cudaSetDeviceFlags(!strcmp(waiting, "spin")    ? cudaDeviceScheduleSpin
                             : !strcmp(waiting, "yield") ? cudaDeviceScheduleYield
                                                         : cudaDeviceScheduleBlockingSync))
    static unsigned host[CELLS];
    unsigned *device, *spare;
    for (unsigned index = 0; index < CELLS; index++) host[index] = 2 * index + 1;
    CHECK(cudaMalloc(&device, sizeof host))
    CHECK(cudaMalloc(&spare, 64 << 20))
    CHECK(cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice))
    if (!strcmp(work, "healthy")) {
        iterate(device, host);
        return 0;
    }
    await_zero<<<1, 1>>>(device);
    CHECK(cudaGetLastError())
    ready();
    strcmp(work, "free") ? await_device() : release_buffer(spare);
    return 1;
}
