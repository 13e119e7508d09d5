/* dead_mount DIRECTORY LIBRARY: serves LIBRARY over FUSE to a child that uses it, and then answers no more.
 * It still takes each request, which leaves the caller beyond SIGKILL until this process ends. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "ready.h"

enum { ROOT = 1, LIBRARY, DATA };

static int device, library, data;

static void reply(struct fuse_in_header *request, int error, void *body, size_t size) {
    struct fuse_out_header header = {sizeof header + size, -error, request->unique};
    if (writev(device, (struct iovec[]){{&header, sizeof header}, {body, size}}, 2) < 0) abort();
}

static struct fuse_attr attributes(int node) {
    return (struct fuse_attr){.ino = node, .size = lseek(library, 0, SEEK_END), .mode = (node == ROOT ? S_IFDIR : S_IFREG) | 0755};
}

static void serve(void) {
    static char buffer[1 << 20], answer[1 << 20];
    struct fuse_in_header *request = (void *)buffer;
    void *body = request + 1;
    for (int dead = 0; read(device, buffer, sizeof buffer) > 0 || errno == ENOENT;) {
        dead |= request->opcode == FUSE_READ && request->nodeid == DATA;
        if (dead || request->opcode == FUSE_FORGET) continue;
        if (request->opcode == FUSE_INIT) {
            reply(request, 0, &(struct fuse_init_out){.major = 7, .minor = 31, .max_write = 4096}, sizeof(struct fuse_init_out));
        } else if (request->opcode == FUSE_LOOKUP) {
            int node = strcmp(body, "data") ? LIBRARY : DATA;
            reply(request, 0, &(struct fuse_entry_out){.nodeid = node, .attr = attributes(node)}, sizeof(struct fuse_entry_out));
        } else if (request->opcode == FUSE_GETATTR) {
            reply(request, 0, &(struct fuse_attr_out){.attr_valid = 1000, .attr = attributes(request->nodeid)}, sizeof(struct fuse_attr_out));
        } else if (request->opcode == FUSE_OPEN) {
            int flags = ((struct fuse_open_in *)body)->flags & O_RDWR ? FOPEN_DIRECT_IO : 0;
            reply(request, 0, &(struct fuse_open_out){.open_flags = flags}, sizeof(struct fuse_open_out));
        } else if (request->opcode == FUSE_READ) {
            struct fuse_read_in *wanted = body;
            reply(request, 0, answer, pread(library, answer, wanted->size, wanted->offset));
        } else {
            reply(request, ENOSYS, NULL, 0);
        }
    }
}

NOINLINE void *read_data(void *unused) {
    prctl(PR_SET_NAME, "reader");
    return (void *)pread(data, &(char){0}, 1, 0);
}

static volatile int spinning;

NOINLINE void spin(void) {
    prctl(PR_SET_NAME, "spinner");
    for (;;) spinning = 1;
}

static void *spin_under_library(void *handle) {
    ((void (*)(void (*)(void)))dlsym(handle, "call_back"))(spin);
    return NULL;
}

static void use(void) {
    pthread_t thread;
    close(device);
    void *handle = dlopen("./libremote.so", RTLD_NOW);
    data = open("data", O_RDONLY);
    int uncached = open("data", O_RDWR);
    if (!handle || data < 0 || uncached < 0) abort();
    pthread_create(&thread, NULL, spin_under_library, handle);
    while (!spinning) usleep(100);
    pthread_create(&thread, NULL, read_data, NULL);
    ready_with("%d", getpid());
    /* With the mmap lock held, this waits to drop the page that the reader is filling. */
    if (read(0, &(char){0}, 1) == 1) mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, uncached, 0);
    for (;;) pause();
}

int main(int argc, char **argv) {
    char options[128];
    library = open(argv[2], O_RDONLY);
    device = open("/dev/fuse", O_RDWR);
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) || mount("test", argv[1], "fuse.test", 0, options)) {
        perror("mount");
        return 1;
    }
    if (fork()) serve();
    else if (!chdir(argv[1])) use();
    return 1;
}
