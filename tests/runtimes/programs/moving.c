/* Three ranks that never stop, and make another call each time. All of a call's arguments follow from one key. */
#include <mpi.h>

#include "ready.h"

static int out[2][7 * 161], in[2][7 * 161];
/* Those with an odd number have the ranks in reverse. */
static MPI_Comm comms[5];
static int rank;

static int key_of(unsigned turn) { return 100 + turn % 61; }

static int rank_in(int key, int world_rank) { return key % 5 % 2 ? 2 - world_rank % 3 : world_rank % 3; }

/* Some calls must outlast a reading, and others end in the middle of one. A reading is slow on a busy machine, so the
   longest delay doubles while the test goes on, from 128 ms to 4 s. */
static unsigned delay_micros(unsigned number, double seconds) {
    unsigned doublings = seconds < 20 ? seconds / 4 : 5;
    return 500 << number % (9 + doublings);
}

#define TO(key) 7 * (key), MPI_INT, rank_in(key, rank + 1 + (key) % 2), key
#define FROM(key) 7 * (key), MPI_INT, rank_in(key, rank + 2 - (key) % 2), key

int main(int argc, char **argv) {
    MPI_Request requests[4];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int number = 0; number < 5; number++) {
        char name[] = "number 0";
        name[7] += number;
        MPI_Comm_split(MPI_COMM_WORLD, 0, number % 2 ? -rank : rank, &comms[number]);
        MPI_Comm_set_name(comms[number], name);
    }
    ready_with("%d %d", rank, getpid());
    double start = MPI_Wtime();
    for (unsigned turn = 0;; turn++) {
        int key = key_of(turn), other = key_of(turn + 30);
        MPI_Comm comm = comms[key % 5];
        if (rank != 0 && turn % 3 == 0) usleep(delay_micros(turn / 3, MPI_Wtime() - start));
        switch (turn % 4) {
        case 0:
            MPI_Isend(out[0], TO(key), comm, &requests[0]);
            MPI_Recv(in[0], FROM(key), comm, MPI_STATUS_IGNORE);
            MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
            break;
        case 1:
            MPI_Irecv(in[0], FROM(key), comm, &requests[0]);
            MPI_Irecv(in[1], FROM(other), comms[other % 5], &requests[1]);
            MPI_Issend(out[0], TO(key), comm, &requests[2]);
            MPI_Isend(out[1], TO(other), comms[other % 5], &requests[3]);
            MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
            break;
        case 2:
            MPI_Sendrecv(out[0], TO(key), in[0], FROM(key), comm, MPI_STATUS_IGNORE);
            break;
        default:
            MPI_Bcast(in[0], 7 * key, MPI_INT, rank_in(key, key), comm);
        }
    }
}
