/* Framed notes over a connection between a rank and the root, in memory that is set aside at the
 * start. Control loop only. A callback may close the channel. */
#pragma once

#include "member/notes.h"

typedef struct channel channel;

typedef struct channel_plan {
    size_t largest_in;
    size_t largest_out;
    void (*on_note)(void *arg, note_kind kind, const void *data, size_t bytes);
    /* The end of the stream, an error, or a note that is too long. The owner then closes it. */
    void (*on_broken)(void *arg);
    void *arg;
} channel_plan;

/* Takes fd in any case. NULL if memory is short. */
channel *channel_open(int fd, const channel_plan *plan);
void channel_close(channel *line);

/* Runs no callback: a failure shows later, as on_broken. */
void channel_send(channel *line, note_kind kind, const void *data, size_t bytes);
/* Reads now, without waiting for the loop. True if a callback ran. */
bool channel_poll(channel *line);
