#include "medium.h"

const medium this_medium = {
    .on_gpu = true, .rail_timeout_ms = 250, .dtype = BELAY_F32, .count = 600011};
