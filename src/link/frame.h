/* What the two ends of a network link say to each other, as plain bytes (little-endian).
 *
 * Every frame carries its sender's whole state: what has arrived, and which wires it has closed.
 * That state only ever grows, so frames may overtake one another on different rails, and any frame
 * makes up for all that were lost before it.
 *
 * A chunk is on at most one wire at a time. It is replayed only when the receiver has said, in one
 * frame, that the wire is closed and that the chunk has not arrived. So a late write from an old
 * wire can never land in a slot that has been used again. */
#pragma once

#include "link/links.h"
#include "transport/transport.h"

#define FRAME_CHANNELS 4

#define FRAME_HAS_CHUNK 1u
#define FRAME_URGENT 2u /* answer now, rather than wait for a chunk that the answer can ride on */

typedef struct channel_receipt {
    uint32_t released; /* chunks before this one are used up: the sender's credit */
    uint32_t arrived;  /* bit i: chunk released + i is here */
} channel_receipt;

typedef union link_frame {
    frame_header header;
    struct {
        uint32_t offset;
        uint32_t bytes;
        uint8_t flags;
        uint8_t channel;
        uint16_t lost_rails; /* bits: closed for a fault, not just for a newer wire */
        uint32_t sequence;
        /* Of this wire alone: how many frames have asked for an answer, and how many of the
         * other end's have been read. */
        uint32_t asked;
        uint32_t answered;
        chunk_label label;
        /* Per rail: every wire up to this epoch is closed, and none of them will be opened. */
        uint32_t retired[RAILS_MAX];
        channel_receipt receipts[FRAME_CHANNELS];
    };
} link_frame;

_Static_assert(sizeof(link_frame) == FRAME_HEADER_BYTES, "a link's frame fills the header");
_Static_assert(CHANNEL_COUNT <= FRAME_CHANNELS, "every channel has a receipt");

/* Counts on the wire wrap around. */
static inline bool count_is_before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}
