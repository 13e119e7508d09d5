/* Stands for one rank of a job whose other ranks are on other nodes: it sleeps in a call with MPI's name. */
#include <semaphore.h>

#include "ready.h"

NOINLINE void MPI_Barrier(sem_t *others) {
    sem_wait(others);
    NO_TAIL_CALL();
}

int main(void) {
    sem_t others;
    sem_init(&others, 0, 0);
    ready_with("%d", getpid());
    MPI_Barrier(&others);
}
