/* A communicator's links: reliable, ordered channels of chunks to each peer, through shared memory
 * to neighbours and over rails to the rest. A network link opens on first use.
 *
 * Chunks are built and read in place, in Belay's own memory. So a link never holds a user's
 * buffer, no token waits for an acknowledgement, and a replay cannot see changed data. */
#pragma once

#include "abort/abort.h"
#include "link/roster.h"
#include "progress/engine.h"
#include "progress/signature.h"

/* Each has its own order and credits, so that none blocks another. */
typedef enum link_channel {
    CHANNEL_HOST,
    CHANNEL_PROXY,
    CHANNEL_TRANSFER, /* host sends and receives */
    CHANNEL_WINDOW,
    CHANNEL_COUNT
} link_channel;

/* A sender can commit this many chunks that the receiver has not released, at the least. */
#define LINK_DEPTH 8

/* Travels with a chunk; the link does not look inside. */
typedef struct chunk_label {
    op_signature signature;
    uint64_t tag;
} chunk_label;

typedef struct link_chunk {
    const void *data; /* aligned to 16 bytes */
    size_t bytes;
    chunk_label label;
} link_chunk;

typedef struct links links;

/* ---- Set-up, in this order ---- */

#define LINKS_THREADS_AUTO (-1)

typedef struct links_plan {
    abort_scope *scope;
    engine *engine;
    int rank;
    int size;
    unsigned transports; /* bits 1 << transport_kind */
    int tcp_threads;     /* strands for each busy TCP rail, or LINKS_THREADS_AUTO */
    nanos rail_timeout;
    nanos peer_timeout;
    /* A rail was lost or has returned; the link has logged it. Runs with the engine lock held. */
    void (*on_rail)(void *arg, const belay_rail_event *event);
    void *arg;
} links_plan;

/* On a worker. Opens the RDMA devices, and takes those that cannot be used out of `nics`, or
 * refuses if no transport is left. On success the scope owns it and reclaims it. */
belay_status links_new(const links_plan *plan, nic_list *nics, links **made);

/* What each neighbour needs of this rank: its inbox and its doorbell. They stay the links' own. */
#define LINKS_SHARED_FDS 2
void links_shared_fds(const links *self, int fds[LINKS_SHARED_FDS]);

/* On a worker; takes the engine lock and joins the engine. fds[rank] are each neighbour's
 * descriptors, which stay the caller's. The roster outlives the links. */
belay_status links_attach(links *self, const roster *group, const int (*fds)[LINKS_SHARED_FDS]);

/* After links_attach. Lets the peer's chunks on CHANNEL_PROXY land in this memory, if their path
 * allows: see links_lend. It stays mapped until links_close_wires. */
void links_add_annex(links *self, int peer, char *annex, size_t bytes);
/* On a worker, once the engine has stopped. Waits until nothing can land any more. */
void links_close_wires(links *self);

/* On the control loop, after a successful links_attach. From the first to the second, the links
 * accept and dial. The second may come without the first, and comes before the reclaim. */
void links_use_board(links *self, switchboard *board);
void links_leave_board(links *self);

/* ---- Chunks: with the engine lock held ---- */

/* The most that a chunk holds, and the size that moves fastest among this communicator's ranks.
 * Both are multiples of 64, the same at every rank, and constant from links_attach on. */
size_t links_chunk_max(const links *self);
size_t links_chunk_best(const links *self);

/* Room for the next chunk, aligned to 16 bytes, or NULL for now. Asking again with the same size
 * before the commit gives the same place. After a NULL from this or a false from links_peek, the
 * engine makes a pass when that changes. */
void *links_reserve(links *self, int peer, link_channel channel, size_t bytes);
/* Sends what was reserved, without waiting for the next pass. */
void links_commit(links *self, int peer, link_channel channel, size_t bytes,
                  const chunk_label *label);
/* In place of filling what was reserved and committing it. The data is in Belay's own memory, which
 * stays unchanged while links_borrow says so, and mapped until the engine stops. It may land at
 * `place` in the peer's annex, a multiple of 64 that the peer has no other use for until then. */
#define LINK_NO_PLACE UINT32_MAX
void links_lend(links *self, int peer, link_channel channel, const link_chunk *chunk,
                uint32_t place);
/* Is that chunk still needed? The engine makes a pass when it no longer is. */
bool links_borrow(links *self, int peer, link_channel channel, const void *data);
/* A hint that links_peek will follow, so that the cache misses for several peers overlap. */
void links_prefetch(links *self, int peer, link_channel channel);
/* The oldest chunk not yet released. It stays valid until then, or until the halt. */
bool links_peek(links *self, int peer, link_channel channel, link_chunk *chunk);
void links_release(links *self, int peer, link_channel channel);

/* ---- Any thread, no engine lock ---- */

/* Asks the peers to acknowledge at once; links_are_flushed then turns true when everything that was
 * committed has arrived (at the kernel or NIC of a stopped receiver), or its receiver has left. */
void links_flush(links *self);
bool links_are_flushed(const links *self);

/* Bits by rank: the peers that links_note_left has been told of. */
uint64_t links_left(const links *self);
int links_rail_count(const links *self, int peer);
/* Fills in all but `size`. */
void links_rail_stats(const links *self, int peer, int index, belay_rail_stats *stats);

/* ---- For the watchdog, on the control loop ---- */

/* A NIC of `rank`, which may be this one, went down or came up. `index` is into that rank's card.
 */
void links_note_nic(links *self, int rank, int index, bool is_up);
/* The peer has said goodbye: stop dialling it, and do not report its rails as lost. What it sent
 * can still be read. */
void links_note_left(links *self, int peer);
/* Links never blame a peer. This finds one that this rank has needed, and has had no working rail
 * to, for `patience` or more; -1 if there is none. `tried` then lists the rails and their errors.
 */
int links_find_unreachable(links *self, nanos patience, char *tried, size_t capacity);
/* Readable when an RDMA device has an asynchronous event; -1 without such devices. */
int links_rdma_event_fd(const links *self);
/* Takes the next port event, for a NIC of this rank's card; false if there is none. */
bool links_next_rdma_event(links *self, int *index, bool *is_up);
