! An iterative solver. Bug: the exit test uses the local residual, so one rank leaves the loop before the others.
program solver
  use mpi
  implicit none
  integer :: rank, ierr, it
  real(8) :: local, global
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  local = merge(1d-2, 1d0, rank == 2)
  do it = 1, 1000
    local = local * 0.5d0
    call MPI_Allreduce(local, global, 1, MPI_REAL8, MPI_MAX, MPI_COMM_WORLD, ierr)
    if (local < 1d-6) exit
  end do
  call write_result()
  call MPI_Finalize(ierr)
contains
  subroutine write_result()
    if (rank == 2) print '(a)', 'READY'
    flush(6)
    call MPI_Barrier(MPI_COMM_WORLD, ierr)
    if (rank == 0) print *, it, global
  end subroutine
end program
