/* Passes descriptors among the ranks that share memory, over their local sockets. Nothing is named
 * in a file system, so nothing is left behind. Control loop only. */
#pragma once

#include "abort/abort.h"
#include "link/roster.h"
#include "progress/loop.h"

#define PARCEL_FDS 5

/* What a rank gives to each of its neighbours. A descriptor may be -1. */
typedef struct parcel {
    int fds[PARCEL_FDS];
} parcel;

typedef struct neighbours neighbours;

/* Offers `own`, whose descriptors must stay open until neighbours_close, and fetches the others'.
 * `done` is handed to the control loop once all have come. It blames only itself, for a lack of
 * descriptors or memory: the rendezvous notices a neighbour that dies. */
belay_status neighbours_start(abort_scope *scope, const roster *group, switchboard *board,
                              const parcel *own, loop_task *done, neighbours **started);
/* One per rank, all -1 for this rank and for those that are no neighbours. Constant after `done`,
 * and any thread may read it. */
const parcel *neighbours_parcels(const neighbours *exchange);
/* At any time. Stops offering, and closes the descriptors that it fetched. */
void neighbours_close(neighbours *exchange);
