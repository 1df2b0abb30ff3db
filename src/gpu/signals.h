/* Pinned memory that the processes of a host share, for the copy engine's signals. Workers only.
 *
 * It is handed out once and never reused or unmapped: a halted peer's stream may signal at any
 * later time, and unpinning would wait for every kernel. A communicator takes 128 bytes a rank. */
#pragma once

#include "gpu/device.h"

#define SIGNAL_PAGE_BYTES ((size_t)1 << 20)

/* Zeroed bytes at *offset of this process's current page, whose descriptor stays open. */
belay_status signals_take(device *device, size_t bytes, int *fd, size_t *offset);
/* Maps and pins a page, this process's or a neighbour's, unless that has been done. */
belay_status signals_map(device *device, int fd, const pinned **page);
