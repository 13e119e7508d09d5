/* A loop of OpenCL copies, each awaited by clFinish. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "ready.h"

static char frame[1 << 20];

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL)) return 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof frame, NULL, NULL);
    ready();
    while (clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, sizeof frame, frame, 0, NULL, NULL) == CL_SUCCESS) clFinish(queue);
}
