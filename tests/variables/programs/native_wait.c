/* For the Fortran program. */
#include "native_wait.h"

void wait_here(void) {
    rest();
}
