/* Writes snapshots with parallel HDF5. Bug: the flush is collective, but only rank 0 calls it. */
#include <hdf5.h>
#include <mpi.h>
#include <stdio.h>

static void save_step(hid_t file, int rank, int step) {
    char name[32];
    hsize_t cells = 128;
    snprintf(name, sizeof name, "density%d", step);
    hid_t space = H5Screate_simple(1, &cells, NULL);
    H5Dclose(H5Dcreate2(file, name, H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    H5Sclose(space);
    if (rank == 0) {
        puts("READY");
        fflush(stdout);
        H5Fflush(file, H5F_SCOPE_GLOBAL);
    }
}

int main(int argc, char **argv) {
    int rank;
    double dt = 0.1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    hid_t file = H5Fcreate("snapshots.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access);
    for (int step = 0; step < 5; step++) {
        save_step(file, rank, step);
        MPI_Allreduce(MPI_IN_PLACE, &dt, 1, MPI_DOUBLE, MPI_MIN, MPI_COMM_WORLD);
    }
    H5Fclose(file);
    MPI_Finalize();
}
