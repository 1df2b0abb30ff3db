#include "medium.h"

/* An emulated NIC is as slow to acknowledge as the emulator is to be scheduled, and emulated
 * floating point would take most of the time. */
const medium this_medium = {
    .is_rdma = true, .rail_timeout_ms = 2000, .dtype = BELAY_I64, .count = 120011};
