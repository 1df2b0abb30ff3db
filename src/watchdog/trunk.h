/* All the control connections to one peer: its local socket on the same machine, or else a line on
 * each of a few TCP rails. It keeps them dialled, and tells a peer that is gone from a connection
 * that is. Either end may dial, so a rail may hold a line each way. Control loop only. */
#pragma once

#include "link/roster.h"
#include "watchdog/note.h"

typedef struct trunk trunk;

/* Shared by a communicator's trunks, which it outlives. The callbacks may send, open trunks and say
 * which are wanted; only `settle` may do more. */
typedef struct trunk_plan {
    const roster *roster;
    switchboard *board;
    nanos rail_timeout;
    nanos stale_after; /* a line that is quiet for this long has missed heartbeats */
    /* Before the others, in each event of the trunk's own. */
    void (*wake)(void *arg);
    void (*connected)(void *arg, int peer, int path, const call_route *route);
    void (*heard)(void *arg, int peer, const note *note);
    /* Its end is shut: it closed a line in order, or refuses the rails that it had. */
    void (*gone)(void *arg, int peer);
    /* BELAY_ERR_SYSTEM: memory is short. BELAY_ERR_INTERNAL: the peer sent nonsense. */
    void (*trouble)(void *arg, int peer, belay_status status);
    /* After the others. It may close the trunk. */
    void (*settle)(void *arg);
    void *arg;
} trunk_plan;

/* NULL if memory is short. */
trunk *trunk_open(const trunk_plan *plan, int peer, nanos now);
void trunk_close(trunk *trunk);

/* An unwanted trunk dials no more, but keeps its lines. `delay` leaves the first dial to the peer.
 */
void trunk_want(trunk *trunk, bool is_wanted, nanos delay, nanos now);
/* Takes a connection that the peer has dialled. */
void trunk_accept(trunk *trunk, int fd, const call_greeting *greeting, nanos now);
/* A NIC of this rank or the peer is back. Its rails are dialled at once, since a line that sat out
 * the outage may wait as long again for TCP's next try. */
void trunk_note_nic_up(trunk *trunk, int rank, int nic, nanos now);
/* Dials what is due, and says when to call again. */
nanos trunk_tend(trunk *trunk, nanos now);

/* Queues the note on every line. */
void trunk_send(trunk *trunk, const note *note);
void trunk_flush(trunk *trunk);
/* Reads every line now. */
void trunk_drain(trunk *trunk);

/* Has every rail been tried, and none ever passed a handshake? `tried` then lists the errors. */
bool trunk_was_never_reached(const trunk *trunk, char *tried, size_t capacity);
