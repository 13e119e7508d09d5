#include "scene.h"

void park(void) { sleep_forever(); }
