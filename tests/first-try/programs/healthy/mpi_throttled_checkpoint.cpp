// Ranks write their checkpoints in turn at a capped rate, to spare a shared file system.
#include <mpi.h>
#include <chrono>
#include <fstream>
#include <iostream>
#include <thread>
#include <vector>

static void write_checkpoint(const std::vector<char> &state, int rank) {
    std::ofstream out("restart." + std::to_string(rank), std::ios::binary);
    for (size_t at = 0; at < state.size(); at += 16384) {
        out.write(&state[at], 16384).flush();
        std::this_thread::sleep_for(std::chrono::milliseconds(2500));
    }
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    std::vector<char> state(1 << 20, char(rank));
    if (rank == 0) std::cout << "READY" << std::endl;
    for (int turn = 0; turn < size; turn++) {
        if (turn == rank) write_checkpoint(state, rank);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
