//! Stacks through real GPU, MPI and OpenMP libraries.
