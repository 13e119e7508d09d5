/* Waits for an OpenCL kernel that never ends. It is ready once the kernel runs. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "ready.h"

static const char *text = "kernel void converge(global volatile int *state) { *state = 1; while (*state) {} }";

static _Alignas(4096) volatile int state;

NOINLINE static int await_queue(cl_command_queue queue) {
    int status = clFinish(queue); /* waits */
    NO_TAIL_CALL();
    return status;
}

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    size_t one = 1;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL)) return 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, sizeof state, (void *)&state, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &text, NULL, NULL);
    if (clBuildProgram(program, 1, &device, NULL, NULL, NULL)) return 2;
    cl_kernel kernel = clCreateKernel(program, "converge", NULL);
    if (clSetKernelArg(kernel, 0, sizeof buffer, &buffer)) return 3;
    if (clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, 0, NULL, NULL) || clFlush(queue)) return 4;
    while (!state) usleep(1000);
    ready();
    return await_queue(queue);
}
