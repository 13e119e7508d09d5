/* Preloaded into hangprobe, it plays a kernel that has no /proc/PID/syscall. */
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int openat(int directory, const char *path, int flags, int mode) {
    const char *name = strrchr(path, '/');
    if (name && !strcmp(name, "/syscall")) {
        errno = ENOENT;
        return -1;
    }
    return syscall(SYS_openat, directory, path, flags, mode);
}
