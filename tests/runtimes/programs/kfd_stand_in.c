/* Linked into a program, this stands in for AMD's kernel driver on a machine with no GPU: enough for libhsakmt and ROCr
 * to start and to wait for events, none of which ever comes. Build it with -O2, so that `ioctl` leaves no frame. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "park.h"

#define LIBC(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

/* The arguments of linux/kfd_ioctl.h, which cannot be included without the DRM headers. */
struct version { uint32_t major, minor; };
struct clocks { uint64_t gpu, cpu, system, system_frequency; uint32_t gpu_id, pad; };
struct new_event { uint64_t page_offset; uint32_t trigger, type, auto_reset, node, id, slot; };
struct wait { uint64_t events; uint32_t count, for_all, milliseconds, result; };
struct apertures { uint64_t table; uint32_t nodes, pad; };

#define GET_VERSION _IOR('K', 0x01, struct version)
#define GET_CLOCK_COUNTERS _IOWR('K', 0x05, struct clocks)
#define CREATE_EVENT _IOWR('K', 0x08, struct new_event)
#define WAIT_EVENTS _IOWR('K', 0x0c, struct wait)
#define GET_PROCESS_APERTURES _IOWR('K', 0x14, struct apertures)

enum { TIMED_OUT = 1, LONGEST_TIMED_WAIT = 60000 };

static int device = -1;

__attribute__((constructor)) static void park_waits(void) {
    park_ioctl(WAIT_EVENTS);
}

/* The test writes the driver's part of sysfs into the working directory. */
static const char *local(const char *path) {
    static const char sysfs[] = "/sys/devices/virtual/kfd/kfd/";
    return strncmp(path, sysfs, strlen(sysfs)) ? path : path + strlen(sysfs);
}

FILE *fopen(const char *path, const char *mode) {
    return LIBC(fopen)(local(path), mode);
}

DIR *opendir(const char *path) {
    return LIBC(opendir)(local(path));
}

int open(const char *path, int flags, ...) {
    if (!strcmp(path, "/dev/kfd")) {
        device = memfd_create("kfd", MFD_CLOEXEC);
        return ftruncate(device, 1 << 20) ? -1 : device;
    }
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return LIBC(open)(path, flags, mode);
}

static int answer(unsigned request, void *argument) {
    static atomic_uint events;
    if (request == GET_VERSION) {
        *(struct version *)argument = (struct version){1, 11};
    } else if (request == GET_CLOCK_COUNTERS) {
        ((struct clocks *)argument)->system_frequency = 1000000000;
    } else if (request == GET_PROCESS_APERTURES) {
        ((struct apertures *)argument)->nodes = 0;
    } else if (request == CREATE_EVENT) {
        struct new_event *event = argument;
        event->page_offset = getpagesize();
        event->id = event->slot = event->trigger = ++events;
    } else if (request == WAIT_EVENTS) {
        struct wait *wait = argument;
        usleep(wait->milliseconds * 1000);
        wait->result = TIMED_OUT;
    }
    return 0;
}

/* Under another name, since a function with a variable number of arguments cannot end in a jump. */
int route_ioctl(int file, unsigned long request, void *argument) __asm__("ioctl");

int route_ioctl(int file, unsigned long request, void *argument) {
    int is_endless = (unsigned)request == WAIT_EVENTS && ((struct wait *)argument)->milliseconds > LONGEST_TIMED_WAIT;
    return file == device && !is_endless ? answer(request, argument) : LIBC(ioctl)(file, request, argument);
}
