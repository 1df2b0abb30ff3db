/* The network link to one peer: channels of chunks that arrive exactly once and in order, striped
 * over the rails that are up and replayed when one fails (see frame.h for how).
 *
 * A state machine: time is an argument, and frames come and go through wires, so tests/sim runs it
 * without a socket. Owned by the holder of the engine lock. Wires and NIC events go to `rails`. */
#pragma once

#include "link/rail_set.h"
#include "link/stripe.h"
#include "link/window.h"

typedef struct peer_link {
    rail_set rails;
    stripe stripe;
    char *source;
    char *landing;
    char *annex; /* see links_add_annex; set before the first wire opens */
    size_t annex_bytes;
    size_t chunk_max;
    int queued;       /* chunks that wait for a rail */
    int unarrived;    /* those, and the ones on their way */
    unsigned awaited; /* bits: channels whose reader has found nothing */
    bool has_failed;
    bool has_more; /* the last poll left something to read */
    send_window sending[CHANNEL_COUNT];
    receive_window receiving[CHANNEL_COUNT];
} peer_link;

/* The size of the source area, and of the landing area that follows it: whole pages. */
size_t peer_link_area_bytes(size_t chunk_max);
void peer_link_init(peer_link *link, const rail_set_plan *plan, char *areas, size_t chunk_max);
wire_memory peer_link_memory(const peer_link *link);

/* As in links.h. */
void *peer_link_reserve(peer_link *link, link_channel channel);
void peer_link_commit(peer_link *link, link_channel channel, size_t bytes, const chunk_label *label,
                      nanos now);
void peer_link_lend(peer_link *link, link_channel channel, const link_chunk *chunk, uint32_t place,
                    nanos now);
bool peer_link_peek(peer_link *link, link_channel channel, link_chunk *chunk);
void peer_link_release(peer_link *link, link_channel channel);

/* Reads, tends the rails and sends. True if a chunk, or credit for one, has come or gone. */
bool peer_link_poll(peer_link *link, nanos now);
/* Sends what is due and arms the wires. Returns when to poll again, if no wire has news before. */
nanos peer_link_rest(peer_link *link, nanos now);
/* The next poll gives the answers that are owed, and asks for those that are awaited. */
void peer_link_hurry(peer_link *link, nanos now);
/* Would everything that was committed reach the peer, were this end to close now? A stopped peer
 * acknowledges nothing, so after a moment the word of its kernel or NIC is enough. */
bool peer_link_is_flushed(peer_link *link, nanos now);
/* Something has to be sent or is awaited, no rail is up, and the peer has not left. */
bool peer_link_is_stranded(const peer_link *link);
