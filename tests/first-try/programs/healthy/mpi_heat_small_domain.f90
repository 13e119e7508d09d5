! Heat equation on a tiny domain: nearly all time goes to the halo exchange and the reduction, with no output.
program heat
  use mpi
  implicit none
  integer :: rank, ierr, other
  integer(8) :: step
  real(8) :: u(0:33), total
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  other = 1 - rank
  u = rank + 1
  if (rank == 0) print '(a)', 'READY'
  flush(6)
  do step = 1, 300000000_8
    call MPI_Sendrecv(u(32), 1, MPI_REAL8, other, 0, u(0), 1, MPI_REAL8, other, 0, &
                      MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierr)
    call MPI_Sendrecv(u(1), 1, MPI_REAL8, other, 1, u(33), 1, MPI_REAL8, other, 1, &
                      MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierr)
    u(1:32) = u(1:32) + 0.2d0 * (u(0:31) - 2 * u(1:32) + u(2:33))
    u(16) = u(16) + sin(step * 1d-3)
    call MPI_Allreduce(sum(u(1:32)), total, 1, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD, ierr)
  end do
  if (rank == 0) print *, total
  call MPI_Finalize(ierr)
end program
