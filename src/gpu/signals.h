/* Pinned memory that the processes of a host share, for the copy engine's signals. Workers only.
 *
 * It is handed out once and never reused or unmapped: a halted peer's stream may signal at any
 * later time, and unpinning would wait for every kernel. A communicator takes 128 bytes a rank.
 * Each page is twice as large as the last, so that a neighbour that has come and gone has left
 * little more behind than it used. */
#pragma once

#include "gpu/device.h"

/* Zeroed bytes at *offset of this process's current page. The descriptor is the caller's to close.
 */
belay_status signals_take(device *device, size_t bytes, int *fd, size_t *offset);
/* Maps and pins a page, this process's or a neighbour's, unless that has been done. */
belay_status signals_map(device *device, int fd, const pinned **page);
