! A thread leaves a loop early with an OpenMP lock set, and the rest of the team needs it.
program lock_in_loop
    use omp_lib
    implicit none
    integer(omp_lock_kind) :: lock
    integer :: total = 0

    call omp_init_lock(lock)
    print '(a)', 'ready'
    flush (6)
    !$omp parallel num_threads(3)
    call omp_set_lock(lock) ! culprit
    total = total + 1
    if (total > 1) call omp_unset_lock(lock)
    !$omp end parallel
    print *, total
end program
