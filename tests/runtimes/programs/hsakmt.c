/* Waits in libhsakmt for an event that never comes. */
#include <hsakmt.h>

#include "ready.h"

NOINLINE static int await_event(HsaEvent *event) {
    int status = hsaKmtWaitOnEvent(event, HSA_EVENTTIMEOUT_INFINITE); /* waits */
    NO_TAIL_CALL();
    return status;
}

int main(void) {
    HsaEventDescriptor kind = {.EventType = HSA_EVENTTYPE_SIGNAL};
    HsaEvent *event;
    if (hsaKmtOpenKFD() || hsaKmtCreateEvent(&kind, false, false, &event)) return 1;
    ready();
    return await_event(event);
}
