! Only rank 0 takes the branch that has the reduction.
program reduce_on_one_rank
    use mpi
    implicit none
    integer :: rank, error
    real(8) :: residual = 1, total

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    print '(a, 2(1x, i0))', 'ready', rank, getpid()
    flush (6)
    if (rank == 0) then
        call MPI_Allreduce(residual, total, 1, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD, error) ! culprit
        print *, total
    else
        call sleep(3600)
    end if
    call MPI_Finalize(error)
end program
