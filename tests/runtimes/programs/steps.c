/* For Fortran. */
#include "steps.h"
