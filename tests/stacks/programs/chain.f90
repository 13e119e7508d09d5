! A program, an outer procedure, a module procedure with an automatic array, and a contained procedure.
module solver
  implicit none
contains
  subroutine step(cells)
    integer, intent(in) :: cells
    real, volatile :: field(cells)
    field = 0
    call settle() ! calls settle
    print *, field
  contains
    subroutine settle()
      interface
        subroutine park() bind(c)
        end subroutine
      end interface
      call park() ! calls park
      field(1) = 1
    end subroutine
  end subroutine
end module

subroutine advance(cells)
  use solver
  integer, intent(in) :: cells
  call step(cells) ! calls step
  print *, cells
end subroutine

program weather
  call advance(100 + command_argument_count()) ! calls advance
  print *, 'done'
end program
