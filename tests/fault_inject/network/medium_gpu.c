#include "medium.h"

const medium this_medium = {.on_gpu = true, .rail_timeout_ms = 250, .count = 1000003};
