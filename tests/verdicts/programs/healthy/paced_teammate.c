/* One thread of the team still polls its instrument, and the others have come to the barrier. */
#include <omp.h>

#include "ready.h"

int main(void) {
    ready();
#pragma omp parallel num_threads(4)
    while (omp_get_thread_num() == 3 && getppid() != -1) usleep(50000);
}
