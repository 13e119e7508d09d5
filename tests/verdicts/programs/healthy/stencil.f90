! Short OpenMP regions, so that the threads are mostly at barriers.
program stencil
    implicit none
    real(8) :: old(0:65) = 1, new(0:65) = 0
    integer :: cell

    print '(a)', 'ready'
    flush (6)
    do
        !$omp parallel do num_threads(3)
        do cell = 1, 64
            new(cell) = (old(cell - 1) + old(cell + 1)) / 2
        end do
        old(1:64) = new(1:64)
    end do
end program
