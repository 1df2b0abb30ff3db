#include "medium.h"

const medium this_medium = {.rail_timeout_ms = 250, .count = 1000003};
