/* Keeps a thread's operations from belay_group_begin to the outermost belay_group_end. A group is
 * its thread's alone. It holds nothing of a communicator but the handle, so destroy need not wait.
 */
#pragma once

#include "progress/ledger.h"

typedef struct group group;

/* NULL if none is open. */
group *group_of_this_thread(void);
/* After BELAY_OK the request and the extents are the group's. A timeout of 0 is left to the end. */
belay_status group_keep(group *open, belay_comm *comm, const posted_op *op);
/* A call in it has just been refused. */
void group_spoil(group *open, belay_status refusal);
/* Can that token end only after this thread has ended its group? */
bool group_keeps(belay_token token);
