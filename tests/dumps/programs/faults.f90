! Fails in `store`: by a bad address, or with an argument, by an error that the runtime finds.
module grid
contains
  subroutine store()
    integer, pointer, volatile :: nowhere => null()
    if (command_argument_count() > 0) open (10, file='/no/such/file', status='old')
    nowhere = 1
  end subroutine
end module

program faults
  use grid
  call store()
end program
