/* An OpenCL copy depends on a user event that is never completed. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "ready.h"

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    int value = 0;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL)) return 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof value, NULL, NULL);
    cl_event input_arrived = clCreateUserEvent(context, NULL);
    if (clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, sizeof value, &value, 1, &input_arrived, NULL)) return 2;
    ready();
    clFinish(queue); /* culprit */
    return puts("copied");
}
