! Waits for a licence token with growing back-off, then falls back to the free solver and finishes.
program solve
  implicit none
  integer :: attempt
  logical :: granted
  print '(a)', 'READY'
  do attempt = 0, 2
    inquire(file='licence.token', exist=granted)
    if (granted) exit
    print '(a,i0,a)', 'no licence free, retrying in ', 30 * 2**attempt, ' s'
    flush(6)
    call sleep(30 * 2**attempt)
  end do
  if (.not. granted) print '(a)', 'using the free solver'
  print *, sum([(1d0 / attempt**2, attempt = 1, 1000)])
end program
