! Direct-sum gravity with OpenMP; prints only at the end.
program nbody
  implicit none
  integer, parameter :: n = 2000
  real(8) :: x(3, n), v(3, n), d(3)
  integer :: step, i, j
  call random_number(x)
  v = 0
  print '(a)', 'READY'
  flush(6)
  do step = 1, 100000
    !$omp parallel do private(j, d)
    do i = 1, n
      do j = 1, n
        d = x(:, j) - x(:, i)
        v(:, i) = v(:, i) + 1d-7 * d / sqrt(sum(d * d) + 1d-3)**3
      end do
    end do
    x = x + 1d-4 * v
  end do
  print *, sum(v * v)
end program
