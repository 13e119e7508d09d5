! Arguments by reference, strings of an assumed length and derived types. Values come from the count of arguments.
module solvers
  use iso_c_binding
  implicit none

  type :: grid
    integer :: cells
    real(8) :: spacing
    logical :: periodic
    character(8) :: label
  end type

  interface
    subroutine wait_here() bind(c)
    end subroutine
  end interface

contains

  subroutine relax(step, residual, method, mesh, converged, omega, by_value, field)
    integer, intent(in) :: step
    real(8), intent(inout) :: residual
    character(*), intent(in) :: method
    type(grid), intent(in) :: mesh
    logical, intent(inout) :: converged
    real, intent(in), optional :: omega
    integer, value :: by_value
    real(8), intent(inout) :: field(:)
    integer :: sweep, counts(-1:1)
    complex(8) :: shift
    integer, allocatable :: held, spare(:)
    held = step + 1
    counts = [step, 2, 3]
    shift = cmplx(step, -1, 8)
    do sweep = 1, step
      if (sweep == 3) call wait_here()
    end do
    print *, step, residual, method, mesh, converged, present(omega), by_value, counts, shift, held, field
    allocate (spare(step), source=0)
    print *, spare
  end subroutine

  ! With optimization, only its caller knows where its arguments are.
  subroutine forgets(tag, step, mesh)
    integer, intent(in) :: tag, step
    type(grid), intent(in) :: mesh
    real(8) :: residual, field(4)
    logical :: converged
    residual = 0.125d0 * tag
    converged = tag < 0
    field = [1, 2, 3, 4]
    call relax(step, residual, 'gauss-seidel', mesh, converged, by_value=tag + 1, field=field(1:4:2))
    print *, residual
  end subroutine
end module

program native
  use solvers
  implicit none
  integer :: step, tag
  type(grid) :: mesh
  step = 6 + command_argument_count()
  tag = step - 4
  mesh = grid(64, 0.5d0, .true., 'fine')
  call forgets(tag, step, mesh)
  print *, step, tag
end program
