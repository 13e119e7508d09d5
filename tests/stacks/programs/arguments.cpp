// Stands in for an MPI library of unknown layout, with the binary interface of MPICH. Each thread blocks in another
// function, which treats its arguments in another way. Every tag is 10 more than its peer.
#include <pthread.h>

#include "ready.h"

const int WORLD = 0x44000000, INT = 0x4c000405;
static volatile int zero, one = 1, sink, arrived;

// Saves every register that its callers may have a value in, since those of a sleeping thread cannot be read.
NOINLINE static void block() {
    __builtin_unwind_init();
    __sync_fetch_and_add(&arrived, 1);
    while (one) pause();
}

NOINLINE static void keep(int first, int second) {
    block();
    sink = first, sink = second;
}

NOINLINE static void overwrite(int *place) { *place = 999; }

NOINLINE static void overwrite_last(long, long, long, long, long, long, long, long, long last) {
    overwrite((int *)&last);
    sink = last;
}

NOINLINE static void fail() {
    if (one) throw 1;
}

NOINLINE static void jumped_to(int tag, int comm, int peer) {
    block();
    sink = tag, sink = comm, sink = peer;
}

extern "C" {
void MPIR_Dup_fn() {}

// Keeps them all, the last ones where the caller put them on the stack.
NOINLINE void PMPI_Sendrecv(void *, int count, int type, int peer, int tag, void *, int in_count, int in_type, int source,
                            int in_tag, int comm) {
    block();
    sink = count, sink = type, sink = peer, sink = tag, sink = in_count, sink = in_type, sink = source, sink = in_tag, sink = comm;
}

// Only its callee keeps the tag, changed by a constant.
NOINLINE void PMPI_Probe(int peer, int tag, int comm) {
    keep(0, tag + 40);
    sink = peer, sink = comm;
}

// Leaves no frame.
NOINLINE void PMPI_Mprobe(int peer, int tag, int comm) { jumped_to(tag, comm, peer); }

// Only its caller knows the tag.
NOINLINE void PMPI_Send(void *, int, int, int peer, int tag, int comm) {
    sink = tag;
    block();
    sink = peer, sink = comm;
}

// One case of a switch changes the tag, and runs on into the next.
NOINLINE void PMPI_Ssend(void *, int, int, int peer, int tag, int comm) {
    switch (one) {
    case 0: sink = 3; break;
    case 1: tag = 999; // fall through
    case 2: sink = 5; break;
    case 3: sink = sink * 7; break;
    case 4: sink = sink + 11; break;
    case 5: sink = sink ^ 13; break;
    case 6: sink = sink - 17; break;
    }
    block();
    sink = peer, sink = tag, sink = comm;
}

// Other code overwrites the tag.
NOINLINE void PMPI_Ssend_c(void *, long, int, int peer, int tag, int comm) {
    overwrite(&tag);
    block();
    sink = peer, sink = tag, sink = comm;
}

// An exception's handler changes the tag.
NOINLINE void PMPI_Recv(void *, int, int, int peer, int tag, int comm) {
    try {
        fail();
    } catch (int) {
        tag = 999;
    }
    block();
    sink = peer, sink = tag, sink = comm;
}

// An earlier callee overwrites the copy of the tag that it was passed on the stack.
NOINLINE void PMPI_Recv_c(void *, long, int, int peer, int tag, int comm) {
    overwrite_last(0, 0, 0, 0, 0, 0, 0, 0, tag);
    block();
    sink = peer, sink = comm;
}

// A loop changes the tag, in a frame that is aligned and of no fixed size.
NOINLINE void PMPI_Send_c(void *, long, int, int peer, int tag, int comm) {
    alignas(64) int aligned[16];
    int sized[one + 3];
    overwrite(aligned), overwrite(sized);
    for (int turn = zero; turn < one + 2; turn++) {
        if (turn == one) block();
        sink = ++tag;
    }
    sink = peer, sink = comm;
}
}

// The caller's code does not show a value that it has just read from here.
static volatile int numbers[32], world = WORLD, type = INT;

NOINLINE static void *run(void *which) {
    switch ((long)which) {
    case 1: PMPI_Sendrecv(0, numbers[2], type, numbers[1], numbers[11], 0, numbers[3], type, numbers[9], numbers[19], world); break;
    case 2: PMPI_Probe(numbers[2], numbers[12], world); break;
    case 3: PMPI_Mprobe(numbers[3], numbers[13], world); break;
    case 4: PMPI_Send(0, 1, INT, numbers[4], 14, world); break;
    case 5: PMPI_Ssend(0, 1, INT, numbers[5], numbers[15], world); break;
    case 6: PMPI_Ssend_c(0, 1, INT, numbers[6], numbers[16], world); break;
    case 7: PMPI_Recv(0, 1, INT, numbers[7], numbers[17], world); break;
    case 8: PMPI_Send_c(0, 1, INT, numbers[8], numbers[18], world); break;
    case 9: PMPI_Recv_c(0, 1, INT, numbers[10], numbers[20], world); break;
    }
    NO_TAIL_CALL();
    return 0;
}

int main() {
    for (int number = 0; number < 32; number++) numbers[number] = number;
    pthread_t thread;
    for (long which = 1; which <= 9; which++) pthread_create(&thread, 0, run, (void *)which);
    while (arrived < 9) usleep(1000);
    ready();
    pause();
}
