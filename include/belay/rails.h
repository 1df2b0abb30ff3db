/* Rails, the paths to a peer: their counters, loss and return. Include <belay.h>. */
#ifndef BELAY_RAILS_H
#define BELAY_RAILS_H

#include "comm.h"
#include "token.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum belay_rail_state {
    BELAY_RAIL_UNTRIED, /* not proved yet: links open on first use */
    BELAY_RAIL_UP,
    BELAY_RAIL_DOWN,      /* lost, or never passed a handshake; it is being probed */
    BELAY_RAIL_HELD_DOWN, /* it answers, but has flapped and is not trusted yet */
    BELAY_RAIL_STATE_MAX_ENUM = 0x7fffffff
} belay_rail_state;

typedef struct belay_rail_stats {
    size_t size;        /* set it to sizeof(belay_rail_stats) */
    char name[64];      /* this rank's interface or RDMA device, or "shm" */
    char peer_name[64]; /* the peer's */
    char transport[8];  /* "shm", "tcp" or "verbs" */
    belay_rail_state state;
    uint64_t bytes_sent; /* payload, replays included */
    uint64_t bytes_received;
    uint64_t bytes_unacked; /* sent on this rail and not yet acknowledged */
    uint64_t replays;       /* chunks that were sent again because this rail failed */
    uint64_t failovers;     /* times that this rail was lost */
} belay_rail_stats;

/* How many rails lead to peer; it does not change once create has ended OK. 0 for this rank itself.
 * Negative: a belay_status. */
int belay_comm_rail_count(belay_comm *comm, int peer);
/* Fills in a snapshot of one of them. Works on a failed communicator too. */
belay_status belay_comm_rail_stats(belay_comm *comm, int peer, int rail, belay_rail_stats *stats);

typedef struct belay_rail_event {
    int peer;
    int rail;               /* as in belay_comm_rail_stats */
    belay_rail_state state; /* BELAY_RAIL_DOWN or BELAY_RAIL_UP */
    const char *name;       /* this rank's interface or RDMA device */
    const char *message;    /* one sentence for a person */
} belay_rail_event;

/* The event and its strings are valid during the call. */
typedef void (*belay_rail_fn)(belay_comm *comm, const belay_rail_event *event, void *arg);

/* Each function runs on the callback thread for every later loss and return of a rail; never after
 * destroy has ended. */
belay_status belay_comm_on_rail(belay_comm *comm, belay_rail_fn fn, void *arg);

#ifdef __cplusplus
}
#endif

#endif
