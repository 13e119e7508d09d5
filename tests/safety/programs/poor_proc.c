/* Preloaded into hangprobe, it plays a /proc that has less to give.
 * MISSING names the files that do not exist, and FAILING those that fail with EMFILE, as in "/syscall /schedstat".
 * With NO_SWITCHES set, `status` ends before its counts of context switches. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_listed(const char *variable, const char *name) {
    const char *list = getenv(variable);
    size_t length = strlen(name);
    for (const char *at = list; at && (at = strstr(at, name)); at += length)
        if (at[length] == ' ' || !at[length]) return 1;
    return 0;
}

static int without_switches(int status) {
    char text[16384];
    ssize_t length = read(status, text, sizeof text);
    close(status);
    if (length < 0) return errno = ESRCH, -1;
    char *counts = memmem(text, length, "voluntary_ctxt", 14);
    int copy = memfd_create("status", MFD_CLOEXEC);
    if (pwrite(copy, text, counts ? counts - text : length, 0) < 0) abort();
    return copy;
}

int openat(int directory, const char *path, int flags, int mode) {
    const char *name = strrchr(path, '/') ?: "?";
    if (is_listed("MISSING", name)) return errno = ENOENT, -1;
    if (is_listed("FAILING", name)) return errno = EMFILE, -1;
    int file = syscall(SYS_openat, directory, path, flags, mode);
    return file >= 0 && getenv("NO_SWITCHES") && !strcmp(name, "/status") ? without_switches(file) : file;
}
