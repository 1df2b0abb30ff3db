/* A simulated network between two ends: rails with a delay and a rate, and wires on them.
 *
 * A stream wire behaves as TCP does: a payload lands when it is read, and a close is heard at the
 * other end. A one-sided wire behaves as RDMA does at its worst: the payload is fetched from the
 * source and written when it arrives, even after `close`, until the wire says that it is closed.
 * Both retransmit, with backoff, what a cut has dropped. */
#pragma once

#include "link/frame.h"

#define SIM_RAILS 3
#define SIM_WIRE_DEPTH 32

typedef struct sim_rail {
    bool is_one_sided;
    nanos delay;
    nanos jitter;
    double nanos_per_byte;
    int room;            /* frames in flight on a wire, up to SIM_WIRE_DEPTH */
    int duplicate_every; /* 0: never */
    bool drops_to[2];
    bool drops_payloads_to[2]; /* an MTU black hole */
    nanos busy_until[2];
} sim_rail;

typedef struct fabric {
    uint64_t random;
    nanos now;
    sim_rail rails[SIM_RAILS];
    wire_memory memory[2];
    /* Called before each payload lands at that end. */
    void (*on_landing)(struct fabric *net, int end, const frame_header *header);
    bool has_news[2]; /* a wire of that end has a new answer */
    list_node connections;
} fabric;

/* From 0 up to limit - 1. */
int64_t fabric_random(fabric *net, int64_t limit);

/* Makes both ends of a connection. Each must be closed and freed through its transport. */
void fabric_connect(fabric *net, int index, wire *ends[2]);
/* That end's wires on the rail give an error. */
void fabric_reset(fabric *net, int index, int end);

nanos fabric_next_event(const fabric *net);
/* Does what is due at net->now. */
void fabric_run(fabric *net);
void fabric_free(fabric *net);
