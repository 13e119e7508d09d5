! Deposits particles on a grid under an OpenMP lock. Bug: the return for an out-of-range particle keeps the lock.
module grid
  use omp_lib
  implicit none
  integer(omp_lock_kind) :: guard
  real :: rho(100) = 0
contains
  subroutine deposit(cell)
    integer, intent(in) :: cell
    call omp_set_lock(guard)
    if (cell < 1) return
    rho(cell) = rho(cell) + 1
    call omp_unset_lock(guard)
  end subroutine
end module
program pic
  use grid
  integer :: p
  call omp_init_lock(guard)
  print '(a)', 'READY'
  flush(6)
  !$omp parallel do
  do p = 1, 10000
    call deposit(mod(p, 101))
  end do
  print *, sum(rho)
end program
