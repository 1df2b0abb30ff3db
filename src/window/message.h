/* What travels on CHANNEL_WINDOW. The channel is reliable and in order, across rails and failovers,
 * and the receiver applies each message before the next: so a signal cannot pass its data.
 *
 * With the engine lock held. */
#pragma once

#include "link/links.h"
#include "window/window.h"

typedef enum message_kind {
    MESSAGE_PUT,
    MESSAGE_NOTE, /* the data is a window_note, and `signal` its round */
    MESSAGE_FLUSH,
    MESSAGE_FLUSHED
} message_kind;

/* In place of a chunk's label. */
typedef struct window_message {
    uint64_t window; /* the receiver's id */
    uint64_t offset;
    int32_t signal; /* -1: none */
    uint32_t kind;
} window_message;

/* False if the link has no room now. What is for a peer that has left is dropped. */
bool message_send(links *peers, int peer, const window_message *message, const void *data,
                  size_t bytes);
/* Sends it to as many of `*ranks` as have room, and takes those out. True if any had. */
bool message_spread(links *peers, uint64_t *ranks, message_kind kind);
/* Applies a put or a note, which may be any bytes. False, with nothing written, if it does not fit.
 */
bool message_apply(window *target, int sender, const window_message *message, const void *data,
                   size_t bytes);
