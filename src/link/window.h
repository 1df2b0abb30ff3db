/* One channel's numbered chunks, at the sending and at the receiving end of a network link. Chunk n
 * uses slot n % LINK_DEPTH at both. Pure bookkeeping, owned by the holder of the engine lock. */
#pragma once

#include "link/frame.h"

typedef enum chunk_stage {
    CHUNK_QUEUED,
    CHUNK_SENT,
    CHUNK_ARRIVED
} chunk_stage;

typedef struct sent_chunk {
    chunk_label label;
    const void *lent; /* where it is, if not in its slot */
    uint32_t place;   /* of a lent one in the peer's annex, or LINK_NO_PLACE */
    uint32_t bytes;
    chunk_stage stage;
    int rail; /* with the epoch, the wire that it was sent on */
    uint32_t epoch;
    nanos sent_at;
} sent_chunk;

/* Holds the chunks from `released` up to `committed`. */
typedef struct send_window {
    uint32_t released;
    uint32_t committed;
    sent_chunk chunks[LINK_DEPTH];
} send_window;

typedef struct landed_chunk {
    chunk_label label;
    uint32_t bytes;
    const char *data;
} landed_chunk;

typedef struct receive_window {
    channel_receipt receipt;
    uint32_t told; /* the credit that the sender was last given */
    landed_chunk chunks[LINK_DEPTH];
} receive_window;

static inline sent_chunk *send_window_at(send_window *window, uint32_t sequence)
{
    return &window->chunks[sequence % LINK_DEPTH];
}

bool send_window_has_room(const send_window *window);
void send_window_commit(send_window *window, uint32_t bytes, const chunk_label *label);
/* Is a chunk that was lent at `data` still to arrive? */
bool send_window_borrows(const send_window *window, const void *data);
/* False if it speaks of chunks that were never committed. */
bool send_window_believes(const send_window *window, channel_receipt receipt);
/* After the chunks that it covers have been marked as arrived. Receipts may come out of order. */
void send_window_take_credit(send_window *window, channel_receipt receipt);

bool receipt_covers(channel_receipt receipt, uint32_t sequence);

typedef enum landing {
    LANDING_NEW,
    LANDING_DUPLICATE,
    LANDING_WITHOUT_CREDIT
} landing;

landing receive_window_land(receive_window *window, uint32_t sequence, const landed_chunk *chunk);
/* NULL if the oldest chunk is still to come. */
const landed_chunk *receive_window_oldest(const receive_window *window);
void receive_window_release(receive_window *window);
/* Is the sender low enough on credit that it pays to send a frame for that alone? */
bool receive_window_owes_credit(const receive_window *window);
