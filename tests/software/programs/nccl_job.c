/* Runs the real NCCL library with no GPU. Usage: nccl_job SYMBOLS MODE, where SYMBOLS is nm's list for the library.
 *
 * NCCL's own proxy thread spins on a network operation that never ends, as it does in a hung job of several nodes. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

/* nccl.h needs CUDA's headers. */
typedef struct {
    char bytes[128];
} ncclUniqueId;
int ncclGetVersion(int *version);
int ncclGetUniqueId(ncclUniqueId *id);
int ncclCommInitRank(void **comm, int ranks, ncclUniqueId id, int rank);

/* Offsets of fields in this one version, from the machine code of ncclProxyProgress and ncclProxyGetPostedOps. */
enum {
    VERSION = 23203,
    PROXY_ABORT_FLAG = 0x58,
    PROXY_OPS_POOL = 0x160,
    PROXY_ACTIVE = 0x598,
    OPERATION_PROGRESS = 0x8000,
    OPERATION_STATE = 0x8058,
    OPERATION_IDLE = 0x80c8,
    POOL_NEXT_OPS = 0x4140000,
};
#define FIELD(type, object, offset) (*(type *)((object) + (offset)))

static void *proxy_main;
/* Stands for a transport's progress function. It is in the library, and only stores an int at its first argument. */
static void *progress_function;

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "failed: %s\n", what);
    exit(1);
}

static int succeed(void) { return 0; }

static int get_device(int *device) { return *device = 0; }

static int allocate(void **memory, size_t size) { return !(*memory = calloc(1, size)); }

static int get_bus_id(char *id, int length) { return snprintf(id, length, "0000:01:00.0") >= length; }

/* The CUDA runtime is linked into the library, so only a jump at its entry can replace a function. */
static void replace(char *function, void *replacement) {
    unsigned char jump[] = {0x48, 0xb8, [10] = 0xff, 0xe0}; /* movabs $replacement, %rax; jmp *%rax */
    memcpy(jump + 2, &replacement, sizeof replacement);
    char *page = function - (uintptr_t)function % getpagesize();
    size_t length = function + sizeof jump - page;
    require(mprotect(page, length, PROT_READ | PROT_WRITE) == 0, "mprotect");
    memcpy(function, jump, sizeof jump);
    require(mprotect(page, length, PROT_READ | PROT_EXEC) == 0, "mprotect");
}

/* Calls for the GPU succeed and do next to nothing, which gets NCCL as far as its wait for the other ranks. */
static void *replacement_for(const char *name) {
    if (strcmp(name, "cudaGetDevice") == 0) return get_device;
    if (strcmp(name, "cudaHostAlloc") == 0) return allocate;
    if (strcmp(name, "cudaDeviceGetPCIBusId") == 0) return get_bus_id;
    int is_for_gpu = strncmp(name, "cuda", 4) == 0 || strstr(name, "ncclNvml") || strstr(name, "ncclInitKernels") ||
                     strstr(name, "ncclCudaLibraryInit");
    return is_for_gpu && !strchr(name, '.') ? succeed : NULL;
}

static void prepare_library(const char *symbols) {
    int version;
    require(ncclGetVersion(&version) == 0 && version == VERSION, "the offsets are for this version of NCCL");
    Dl_info library;
    require(dladdr(dlsym(RTLD_NEXT, "ncclGetVersion"), &library), "dladdr");
    FILE *list = fopen(symbols, "r");
    char line[8192], name[8192], kind;
    size_t offset;
    while (fgets(line, sizeof line, list)) {
        if (sscanf(line, "%zx %c %s", &offset, &kind, name) != 3) continue;
        char *address = (char *)library.dli_fbase + offset;
        /* NCCL calls the CUDA driver through these pointers. */
        if (strncmp(name, "pfn_cu", 6) == 0) *(void **)address = succeed;
        if (kind != 't') continue;
        if (strcmp(name, "_Z17ncclProxyProgressPv") == 0) proxy_main = address;
        if (strcmp(name, "_Z20ncclNetSocketDevicesPi") == 0) progress_function = address;
        if (replacement_for(name)) replace(address, replacement_for(name));
    }
    fclose(list);
    require(proxy_main && progress_function, "the library has the proxy's functions");
}

static void start_proxy(void) {
    static uint32_t abort_flag;
    char *proxy = calloc(1, 1 << 16), *operation = calloc(1, 1 << 16), *pool = calloc(2, POOL_NEXT_OPS);
    FIELD(int, pool, POOL_NEXT_OPS) = -1;
    FIELD(void *, operation, OPERATION_PROGRESS) = progress_function;
    FIELD(int, operation, OPERATION_STATE) = 2; /* ncclProxyOpProgress */
    FIELD(int, operation, OPERATION_IDLE) = 1;
    FIELD(void *, proxy, PROXY_ABORT_FLAG) = &abort_flag;
    FIELD(void *, proxy, PROXY_OPS_POOL) = pool;
    FIELD(void *, proxy, PROXY_ACTIVE) = operation;
    pthread_t thread;
    require(pthread_create(&thread, NULL, (void *(*)(void *))proxy_main, proxy) == 0, "pthread_create");
    /* Two stores show that the thread goes round its loop. */
    for (int turn = 0; turn < 2; turn++) {
        FIELD(volatile int, proxy, 0) = INT32_MIN;
        while (FIELD(volatile int, proxy, 0) == INT32_MIN) usleep(1000);
    }
}

/* Both ranks receive before they send. */
static void waits_for_ranks(void) {
    int rank, loss = 1;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    ready();
    MPI_Recv(&loss, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* culprit: waits_for_ranks */
    MPI_Send(&loss, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
}

static void missing_rank(void) {
    ncclUniqueId id;
    void *comm;
    require(ncclGetUniqueId(&id) == 0, "ncclGetUniqueId");
    ready();
    require(ncclCommInitRank(&comm, 2, id, 0) == 0, "ncclCommInitRank"); /* culprit: missing_rank */
}

static void idle_server(void) {
    struct sockaddr_in address = {AF_INET, htons(8000), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 8) == 0, "listen");
    ready();
    for (;;) close(accept(listener, NULL, NULL));
}

int main(int argc, char **argv) {
    require(argc == 3, "two arguments");
    prepare_library(argv[1]);
    start_proxy();
    if (strcmp(argv[2], "waits_for_ranks") == 0) waits_for_ranks();
    if (strcmp(argv[2], "missing_rank") == 0) missing_rank();
    if (strcmp(argv[2], "idle_server") == 0) idle_server();
    return 1;
}
