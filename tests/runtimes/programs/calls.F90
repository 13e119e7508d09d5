! Some of the steps of calls.c, through mpi_f08 if F08 is defined, and else through mpif.h.
#ifdef F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
program calls
  use iso_c_binding
#ifdef F08
  use mpi_f08
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  interface
    subroutine begin_steps(rank) bind(c)
      import
      integer(c_int), value :: rank
    end subroutine
    subroutine announce_step(name, rank) bind(c)
      import
      character(kind=c_char) :: name(*)
      integer(c_int), value :: rank
    end subroutine
  end interface
  HANDLE(MPI_Comm) :: trio, copy
  HANDLE(MPI_Request) :: requests(2)
  HANDLE(MPI_Datatype) :: triple
  integer :: rank, error
  real(8) :: given(32) = 0, taken(32)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_split(MPI_COMM_WORLD, merge(1, 0, rank == 2), -rank, trio, error)
  call MPI_Comm_set_name(trio, 'trio', error)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
  call MPI_Type_contiguous(3, MPI_DOUBLE_PRECISION, triple, error)
  call MPI_Type_commit(triple, error)
  call begin_steps(rank)

  call step('recv_trio')
  if (rank == 1) call MPI_Recv(taken, 6, MPI_INTEGER, rank - 1, 11 + rank, trio, MPI_STATUS_IGNORE, error)
  if (rank == 3) call MPI_Send(given, 6, MPI_INTEGER, 1, 12, trio, error)
  call step('ssend')
  if (rank == 1) call MPI_Ssend(given, 9, MPI_INTEGER, rank + 2, 16, MPI_COMM_WORLD, error)
  if (rank == 3) call MPI_Recv(taken, 9, MPI_INTEGER, 1, 16, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  call step('waitall')
  if (rank == 1) then
    call MPI_Irecv(taken, 3, MPI_INTEGER, 2, 32, MPI_COMM_WORLD, requests(1), error)
    call MPI_Issend(given, 4, MPI_DOUBLE_PRECISION, 0, 33, trio, requests(2), error)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  end if
  if (rank == 2) call MPI_Send(given, 3, MPI_INTEGER, 1, 32, MPI_COMM_WORLD, error)
  if (rank == 3) call MPI_Recv(taken, 4, MPI_DOUBLE_PRECISION, 1, 33, trio, MPI_STATUS_IGNORE, error)
  call step('allreduce')
  call MPI_Allreduce(given, taken, 5, MPI_DOUBLE_PRECISION, MPI_SUM, copy, error)
  call step('bcast')
  if (rank /= 2) call MPI_Bcast(taken, 6, triple, 0, trio, error)
  call MPI_Finalize(error)
contains
  subroutine step(name)
    character(*) :: name
    call MPI_Barrier(MPI_COMM_WORLD, error)
    call announce_step(name // c_null_char, rank)
  end subroutine
end program
