! Rank 0 waits in a broadcast for as long as rank 1 needs to build the mesh.
program straggler
    use mpi
    implicit none
    integer :: rank, error
    integer(8) :: cell
    real(8) :: area = 0

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    print '(a, 2(1x, i0))', 'ready', rank, getpid()
    flush (6)
    if (rank == 1) then
        do cell = 1, huge(cell) - 1
            area = area + sqrt(real(cell, 8))
        end do
    end if
    call MPI_Bcast(area, 1, MPI_REAL8, 1, MPI_COMM_WORLD, error)
    call MPI_Finalize(error)
end program
