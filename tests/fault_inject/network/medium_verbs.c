#include "medium.h"

/* An emulated NIC is as slow to acknowledge as the emulator is to be scheduled. */
const medium this_medium = {.is_rdma = true, .rail_timeout_ms = 1000, .count = 600011};
