/* A back-off of an hour. */
#include "ready.h"

int main(void) {
    ready();
    return sleep(3600);
}
