/* Rank 1 of 4 blocks in the calls that the arguments name, each time until the others wake and make the matching ones. */
#include <mpi.h>
#include <string.h>

#include "hidden_call.h"
#include "steps.h"

#define WORLD MPI_COMM_WORLD
#define LARGE 300000

static int rank, wanted_count;
static char **wanted;
static double out[4 * LARGE], in[4 * LARGE];
/* World ranks 3, 1 and 0, in that order. */
static MPI_Comm trio;
static MPI_Comm copy, bridge;

static int is_wanted(const char *name) {
    for (int i = 0; i < wanted_count; i++)
        if (!strcmp(wanted[i], name)) return 1;
    return 0;
}

static int step(const char *name) {
    if (!is_wanted(name)) return 0;
    MPI_Barrier(WORLD);
    announce_step(name, rank);
    return 1;
}

NOINLINE static void messages(void) {
    MPI_Status status;
    MPI_Message message;
    if (step("recv")) {
        if (rank == 1) CALL(MPI_Recv, in, 5, MPI_DOUBLE, 2, 11, WORLD, &status);
        if (rank == 2) MPI_Send(out, 5, MPI_DOUBLE, 1, 11, WORLD);
    }
    if (step("recv_trio")) {
        if (rank == 1) CALL(MPI_Recv, in, 6, MPI_INT, 0, 12, trio, MPI_STATUS_IGNORE);
        if (rank == 3) MPI_Send(out, 6, MPI_INT, 1, 12, trio);
    }
    if (step("recv_any")) {
        if (rank == 1) CALL(MPI_Recv, in, 7, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, copy, &status);
        if (rank == 0) MPI_Send(out, 7, MPI_CHAR, 1, 13, copy);
    }
    if (step("recv_bridge")) {
        if (rank == 1) CALL(MPI_Recv, in, 8, MPI_INT, 1, 14, bridge, &status);
        if (rank == 2) MPI_Send(out, 8, MPI_INT, 0, 14, bridge);
    }
    if (step("send")) {
        if (rank == 1) CALL(MPI_Send, out, LARGE, MPI_DOUBLE, 2, 15, trio);
        if (rank == 0) MPI_Recv(in, LARGE, MPI_DOUBLE, 1, 15, trio, &status);
    }
    if (step("ssend")) {
        if (rank == 1) CALL(MPI_Ssend, out, 9, MPI_INT, 3, 16, WORLD);
        if (rank == 3) MPI_Recv(in, 9, MPI_INT, 1, 16, WORLD, &status);
    }
    if (step("probe")) {
        if (rank == 1) CALL(MPI_Probe, 3, 17, WORLD, &status);
        if (rank == 1) CALL(MPI_Recv, in, 1, MPI_INT, 3, 17, WORLD, &status);
        if (rank == 3) MPI_Send(out, 1, MPI_INT, 1, 17, WORLD);
    }
    if (step("mprobe")) {
        if (rank == 1) CALL(MPI_Mprobe, 2, 18, trio, &message, &status);
        if (rank == 1) MPI_Mrecv(in, 1, MPI_INT, &message, &status);
        if (rank == 0) MPI_Send(out, 1, MPI_INT, 1, 18, trio);
    }
    if (step("sendrecv")) {
        if (rank == 1) CALL(MPI_Sendrecv, out, 2, MPI_INT, 0, 19, in, 3, MPI_DOUBLE, 2, 20, WORLD, &status);
        if (rank == 0) MPI_Recv(in, 2, MPI_INT, 1, 19, WORLD, &status);
        if (rank == 2) MPI_Send(out, 3, MPI_DOUBLE, 1, 20, WORLD);
    }
    if (step("sendrecv_large")) {
        if (rank == 1) CALL(MPI_Sendrecv, out, LARGE, MPI_DOUBLE, 0, 21, in, 3, MPI_INT, MPI_PROC_NULL, 22, WORLD, &status);
        if (rank == 0) MPI_Recv(in, LARGE, MPI_DOUBLE, 1, 21, WORLD, &status);
    }
    if (step("sendrecv_replace")) {
        if (rank == 1) CALL(MPI_Sendrecv_replace, in, 4, MPI_INT, 0, 23, 3, 24, WORLD, &status);
        if (rank == 0) MPI_Recv(in, 4, MPI_INT, 1, 23, WORLD, &status);
        if (rank == 3) MPI_Send(out, 4, MPI_INT, 1, 24, WORLD);
    }
}

/* Of rank 1's three requests, the one in the middle is done at once. */
static void begin_three(MPI_Request *requests, int tag, int has_quick_one) {
    if (rank != 1) {
        if (rank == 2) MPI_Send(out, 3, MPI_INT, 1, tag, WORLD);
        if (rank == 3) MPI_Recv(in, 4, MPI_DOUBLE, 1, tag + 1, trio, MPI_STATUS_IGNORE);
        requests[0] = requests[1] = requests[2] = MPI_REQUEST_NULL;
        return;
    }
    MPI_Irecv(in, 3, MPI_INT, 2, tag, WORLD, &requests[0]);
    requests[1] = MPI_REQUEST_NULL;
    if (has_quick_one) MPI_Isend(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[1]);
    MPI_Issend(out, 4, MPI_DOUBLE, 0, tag + 1, trio, &requests[2]);
}

NOINLINE static void requests(void) {
    MPI_Request requests[3];
    MPI_Status statuses[3];
    int index, indexes[3];
    if (step("wait")) {
        begin_three(requests, 30, 0);
        CALL(MPI_Wait, &requests[0], statuses);
        CALL(MPI_Waitall, 3, requests, statuses);
    }
    if (step("waitall")) {
        begin_three(requests, 32, 1);
        CALL(MPI_Waitall, 3, requests, statuses);
    }
    if (step("waitany")) {
        begin_three(requests, 34, 0);
        CALL(MPI_Waitany, 3, requests, &index, statuses);
        CALL(MPI_Waitall, 3, requests, statuses);
    }
    if (step("waitsome")) {
        begin_three(requests, 36, 0);
        CALL(MPI_Waitsome, 3, requests, &index, indexes, statuses);
        CALL(MPI_Waitall, 3, requests, statuses);
    }
    if (step("persistent")) {
        if (rank == 0) MPI_Send(out, 2, MPI_INT, 1, 38, copy);
        if (rank == 1) {
            MPI_Recv_init(in, 2, MPI_INT, 0, 38, copy, &requests[0]);
            MPI_Recv_init(in, 2, MPI_INT, 3, 39, copy, &requests[1]);
            MPI_Start(&requests[0]);
            CALL(MPI_Waitall, 2, requests, statuses);
            MPI_Request_free(&requests[0]);
            MPI_Request_free(&requests[1]);
        }
    }
    if (step("ibarrier")) {
        MPI_Ibarrier(copy, &requests[0]);
        CALL(MPI_Wait, &requests[0], statuses);
    }
    if (rank == 3) MPI_Isend(out, 2, MPI_DOUBLE, 1, 40, trio, &requests[0]);
    if (rank == 3) MPI_Wait(&requests[0], statuses);
    if (step("unmatched")) {
        if (rank == 1) CALL(MPI_Recv, in, 2, MPI_DOUBLE, 0, 41, trio, statuses);
        if (rank == 3) MPI_Send(out, 2, MPI_DOUBLE, 1, 41, trio);
    }
    if (rank == 1) CALL(MPI_Recv, in, 2, MPI_DOUBLE, 0, 40, trio, statuses);
}

/* More requests and communicators than a library has room for at first. Only the last request is still pending. */
NOINLINE static void many(void) {
    static MPI_Request requests[1200];
    MPI_Comm last;
    for (int made = 0; made < 12; made++) CALL(MPI_Comm_dup, WORLD, &last);
    MPI_Comm_set_name(last, "last");
    for (int i = 0; i < 1200 && rank == 1; i++) MPI_Irecv(in + i, 1, MPI_INT, 3, i < 1199 ? 43 : 42, last, &requests[i]);
    CALL(MPI_Barrier, WORLD);
    for (int i = 0; i < 1199 && rank == 3; i++) CALL(MPI_Send, out, 1, MPI_INT, 1, 43, last);
    step("many");
    if (rank == 1) CALL(MPI_Waitall, 1200, requests, MPI_STATUSES_IGNORE);
    if (rank == 3) MPI_Send(out, 1, MPI_INT, 1, 42, last);
}

/* The sender sleeps after it has announced a large message. */
NOINLINE static void matched(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Isend(out, LARGE, MPI_DOUBLE, 1, 44, WORLD, &request);
    step("matched");
    if (rank == 1) CALL(MPI_Recv, in, LARGE, MPI_DOUBLE, 0, 44, WORLD, MPI_STATUS_IGNORE);
    CALL(MPI_Wait, &request, MPI_STATUS_IGNORE);
}

NOINLINE static void polls(void) {
    MPI_Request requests[3];
    MPI_Status statuses[3];
    int is_done;
    if (step("iprobe")) {
        if (rank == 0) MPI_Send(out, 1, MPI_INT, 1, 50, WORLD);
        for (is_done = rank != 1; !is_done;) CALL(MPI_Iprobe, 0, 50, WORLD, &is_done, statuses);
        if (rank == 1) CALL(MPI_Recv, in, 1, MPI_INT, 0, 50, WORLD, statuses);
    }
    if (step("test")) {
        begin_three(requests, 52, 0);
        for (is_done = 0; !is_done;) CALL(MPI_Test, &requests[0], &is_done, statuses);
        CALL(MPI_Waitall, 3, requests, statuses);
    }
    if (step("testall")) {
        begin_three(requests, 54, 1);
        for (is_done = 0; !is_done;) CALL(MPI_Testall, 3, requests, &is_done, statuses);
    }
    if (step("iprobe_sleep")) {
        if (rank == 0) MPI_Send(out, 1, MPI_INT, 1, 56, WORLD);
        for (is_done = rank != 1; !is_done; usleep(2000)) CALL(MPI_Iprobe, 0, 56, WORLD, &is_done, statuses);
        if (rank == 1) CALL(MPI_Recv, in, 1, MPI_INT, 0, 56, WORLD, statuses);
    }
}

NOINLINE static void collectives(void) {
    int counts[] = {2, 2, 2, 2}, none_from_0[] = {0, 2, 2, 2}, places[] = {0, 16, 32, 48}, in_trio = rank != 2;
    MPI_Datatype triple, types[] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT};
    MPI_Comm made;
    MPI_Type_contiguous(3, MPI_DOUBLE, &triple);
    MPI_Type_commit(&triple);
    if (step("barrier")) CALL(MPI_Barrier, WORLD);
    if (step("barrier_trio") && in_trio) CALL(MPI_Barrier, trio);
    if (step("barrier_bridge")) CALL(MPI_Barrier, bridge);
    if (step("allreduce")) CALL(MPI_Allreduce, out, in, 5, MPI_DOUBLE, MPI_SUM, copy);
    if (step("bcast") && in_trio) CALL(MPI_Bcast, in, 6, triple, 0, trio);
    if (step("reduce")) CALL(MPI_Reduce, out, in, 7, MPI_INT, MPI_SUM, 1, WORLD);
    if (step("gather")) CALL(MPI_Gather, out, 8, MPI_INT, in, 8, MPI_INT, 1, WORLD);
    if (step("gatherv")) CALL(MPI_Gatherv, out, 2, MPI_INT, in, counts, places, MPI_INT, 1, WORLD);
    if (step("scatter")) CALL(MPI_Scatter, out, 9, MPI_INT, in, 9, MPI_INT, 2, WORLD);
    if (step("scatterv")) CALL(MPI_Scatterv, out, counts, places, MPI_INT, in, 2, MPI_INT, 3, WORLD);
    if (step("allgather")) CALL(MPI_Allgather, out, 10, MPI_INT, in, 10, MPI_INT, WORLD);
    if (step("allgatherv")) CALL(MPI_Allgatherv, out, 2, MPI_INT, in, counts, places, MPI_INT, WORLD);
    if (step("allgatherv_empty")) CALL(MPI_Allgatherv, out, rank ? 2 : 0, MPI_INT, in, none_from_0, places, MPI_INT, WORLD);
    if (step("alltoall")) CALL(MPI_Alltoall, out, 11, MPI_INT, in, 11, MPI_INT, WORLD);
    if (step("alltoallv")) CALL(MPI_Alltoallv, out, counts, places, MPI_INT, in, counts, places, MPI_INT, WORLD);
    if (step("alltoallw")) CALL(MPI_Alltoallw, out, counts, places, types, in, counts, places, types, WORLD);
    if (step("reduce_scatter")) CALL(MPI_Reduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
    if (step("reduce_scatter_block")) CALL(MPI_Reduce_scatter_block, out, in, 12, MPI_INT, MPI_SUM, WORLD);
    if (step("scan")) CALL(MPI_Scan, out, in, 13, MPI_INT, MPI_SUM, WORLD);
    if (step("exscan")) CALL(MPI_Exscan, out, in, 14, MPI_INT, MPI_SUM, WORLD);
    MPI_Cart_create(WORLD, 1, (int[]){4}, (int[]){1}, 0, &made);
    if (step("neighbor_alltoall")) CALL(MPI_Neighbor_alltoall, out, 1, MPI_INT, in, 1, MPI_INT, made);
    if (step("comm_split")) CALL(MPI_Comm_split, copy, 0, 0, &made);
    if (step("comm_dup")) CALL(MPI_Comm_dup, copy, &made);
}

NOINLINE static void windows(void) {
    int *base, one = 1;
    MPI_Win window;
    if (rank == 2) {
        step("win_fence");
        step("win_lock");
        return;
    }
    MPI_Win_allocate(64, 4, MPI_INFO_NULL, trio, &base, &window);
    if (step("win_fence")) CALL(MPI_Win_fence, 0, window);
    CALL(MPI_Win_fence, MPI_MODE_NOSUCCEED, window);
    if (rank == 0) {
        CALL(MPI_Win_lock, MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Put(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_flush(0, window);
    }
    if (step("win_lock") && rank == 1) {
        CALL(MPI_Win_lock, MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Put(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_unlock(0, window);
    }
    if (rank == 0) MPI_Win_unlock(0, window);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    MPI_Comm half;
    wanted = argv + 1, wanted_count = argc - 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_split(WORLD, rank == 2, -rank, &trio);
    MPI_Comm_set_name(trio, "trio");
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 1, &bridge);
    begin_steps(rank);
    messages();
    requests();
    if (is_wanted("many")) many();
    if (is_wanted("matched")) matched();
    polls();
    collectives();
    if (is_wanted("win_fence") || is_wanted("win_lock")) windows();
    return MPI_Finalize();
}
