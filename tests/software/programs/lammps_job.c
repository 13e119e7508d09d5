/* Melts a Lennard-Jones crystal through the LAMMPS library. */
#define LAMMPS_LIB_MPI
#include <lammps/library.h>
#include <mpi.h>
#include <string.h>

#include "harness.h"

static const char *const SETUP = "units lj\n"
                                 "lattice fcc 0.8442\n"
                                 "region box block 0 8 0 8 0 8\n"
                                 "create_box 1 box\n"
                                 "create_atoms 1 box\n"
                                 "mass 1 1.0\n"
                                 "velocity all create 3.0 87287\n"
                                 "pair_style lj/cut 2.5\n"
                                 "pair_coeff 1 1 1.0 1.0 2.5\n"
                                 "neigh_modify every 10 delay 0 check no\n"
                                 "fix 1 all nve\n"
                                 "run 10\n";

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char *options[] = {"lammps", "-log", "none", "-screen", "none"};
    void *lammps = lammps_open(5, options, MPI_COMM_WORLD, NULL);
    lammps_commands_string(lammps, SETUP);
    ready();

    if (strcmp(argv[1], "runs") == 0) lammps_command(lammps, "run 1000000000");
    /* Writing a restart file is collective. */
    if (rank == 0) lammps_command(lammps, "write_restart melt.restart"); /* culprit: restart_on_one_rank */
    MPI_Barrier(MPI_COMM_WORLD);
    lammps_close(lammps);
    return MPI_Finalize();
}
