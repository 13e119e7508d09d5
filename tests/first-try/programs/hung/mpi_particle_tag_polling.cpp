// Particles migrate between ranks, tagged by step. Bug: only the sender wraps the tag, so the receiver polls forever.
#include <mpi.h>
#include <iostream>

void receive_particles(double *buffer, int step) {
    MPI_Request request;
    MPI_Irecv(buffer, 12, MPI_DOUBLE, 0, step, MPI_COMM_WORLD, &request);
    for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    int rank;
    double particles[12] = {}, energy = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 1000; step++) {
        if (rank == 0 && step == 32) std::cout << "READY" << std::endl;
        if (rank == 0) MPI_Send(particles, 12, MPI_DOUBLE, 1, step % 32, MPI_COMM_WORLD);
        else receive_particles(particles, step);
        MPI_Allreduce(MPI_IN_PLACE, &energy, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
