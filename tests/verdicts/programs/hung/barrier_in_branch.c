/* Only one thread of an OpenMP team reaches a barrier. */
#include <omp.h>

#include "ready.h"

int main(void) {
    ready();
#pragma omp parallel num_threads(3)
    {
        if (omp_get_thread_num() == 0) {
#pragma omp barrier /* culprit */
            puts("past the barrier");
        } else {
            pause();
        }
    }
}
