/* Writes snapshots of a field to one file with parallel HDF5. */
#include <hdf5.h>
#include <limits.h>
#include <string.h>

#include "harness.h"

enum { CELLS = 1 << 15 };

static double field[CELLS];

static void write_snapshot(hid_t dataset, int rank) {
    hsize_t start = (hsize_t)rank * CELLS, count = CELLS;
    hid_t in_memory = H5Screate_simple(1, &count, NULL), in_file = H5Dget_space(dataset);
    hid_t transfer = H5Pcreate(H5P_DATASET_XFER);
    H5Sselect_hyperslab(in_file, H5S_SELECT_SET, &start, NULL, &count, NULL);
    H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);
    if (H5Dwrite(dataset, H5T_NATIVE_DOUBLE, in_memory, in_file, transfer, field) < 0) abort();
    H5Pclose(transfer);
    H5Sclose(in_file);
    H5Sclose(in_memory);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    hid_t file = H5Fcreate("field.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access);
    hsize_t size = (hsize_t)ranks * CELLS;
    hid_t space = H5Screate_simple(1, &size, NULL);
    hid_t dataset = H5Dcreate2(file, "field", H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);

    long steps = strcmp(argv[1], "writes") == 0 ? LONG_MAX : 1;
    for (long step = 0; step < steps; step++) {
        for (int cell = 0; cell < CELLS; cell++) field[cell] = 0.5 * field[cell] + cell + step;
        write_snapshot(dataset, rank);
        if (step == 0) ready();
    }
    /* A flush is collective. */
    if (rank == 0) H5Fflush(file, H5F_SCOPE_GLOBAL); /* culprit: flush_on_one_rank */
    MPI_Barrier(MPI_COMM_WORLD);
    H5Dclose(dataset);
    H5Fclose(file);
    return MPI_Finalize();
}
