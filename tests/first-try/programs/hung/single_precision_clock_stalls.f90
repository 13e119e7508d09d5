! Integrates a decay to a fixed end time. Bug: in single precision, t + dt equals t long before the end.
program decay
  implicit none
  real :: y
  y = 5
  print '(a)', 'READY'
  flush(6)
  call integrate(y, 1e-4, 1e4)
  print *, y
end program

subroutine integrate(y, dt, t_end)
  real :: y, dt, t_end, t
  t = 0
  do while (t < t_end)
    y = y + dt * (1 - y)
    t = t + dt
  end do
end subroutine
