/* Takes implicit steps of the heat equation with PETSc. */
#include <petscksp.h>

#include "harness.h"

enum { CELLS = 20000 };

static PetscErrorCode assemble(Mat *matrix) {
    PetscInt first, end;
    PetscCall(MatCreateAIJ(PETSC_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, CELLS, CELLS, 3, NULL, 1, NULL, matrix));
    PetscCall(MatGetOwnershipRange(*matrix, &first, &end));
    for (PetscInt row = first; row < end; row++) {
        /* PETSc ignores a negative column. */
        PetscInt columns[] = {row - 1, row, row + 1 < CELLS ? row + 1 : -1};
        PetscScalar values[] = {-100, 201, -100};
        PetscCall(MatSetValues(*matrix, 1, &row, 3, columns, values, INSERT_VALUES));
    }
    PetscCall(MatAssemblyBegin(*matrix, MAT_FINAL_ASSEMBLY));
    return MatAssemblyEnd(*matrix, MAT_FINAL_ASSEMBLY);
}

int main(int argc, char **argv) {
    int rank;
    Mat matrix;
    Vec heat, previous;
    KSP solver;
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    MPI_Comm_rank(PETSC_COMM_WORLD, &rank);
    PetscCall(assemble(&matrix));
    PetscCall(MatCreateVecs(matrix, &heat, &previous));
    PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, matrix, matrix));
    PetscCall(KSPSetType(solver, KSPCG));

    long steps = strcmp(argv[1], "solves") == 0 ? LONG_MAX : 1;
    for (long step = 0; step < steps; step++) {
        PetscCall(VecCopy(heat, previous));
        PetscCall(VecShift(previous, 1));
        PetscCall(KSPSolve(solver, previous, heat));
        if (step == 0) ready();
    }
    if (rank == 0) {
        /* A norm is collective. */
        PetscReal norm;
        PetscCall(VecNorm(heat, NORM_1, &norm)); /* culprit: norm_on_one_rank */
        printf("total heat %g\n", norm);
    }
    MPI_Barrier(PETSC_COMM_WORLD);
    return PetscFinalize();
}
