/* Belay: nonblocking collectives on GPU and host buffers that never hang.
 *
 * Every function may be called from any thread, callbacks included. None waits for a peer, except
 * belay_wait when asked to, and belay_snapshot_take. In a forked child, the parent's handles and
 * tokens are stale. */
#ifndef BELAY_H
#define BELAY_H

#include "belay/collectives.h"
#include "belay/comm.h"
#include "belay/config.h"
#include "belay/info.h"
#include "belay/inspect.h"
#include "belay/rails.h"
#include "belay/recovery.h"
#include "belay/token.h"
#include "belay/window.h"

#endif
