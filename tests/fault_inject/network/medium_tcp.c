#include "medium.h"

const medium this_medium = {.rail_timeout_ms = 250, .dtype = BELAY_F32, .count = 600011};
