/* What a TCP wire and its strands both do with a connection. Any thread. */
#pragma once

#include <sys/uio.h>

#include "transport/transport.h"

/* Comes before each payload, on any connection of a wire. */
typedef struct envelope {
    uint64_t position; /* among all the frames that the wire has sent */
    frame_header header;
} envelope;

/* `unsent` is what is left of an envelope and its payload. */
static inline bool stream_has_unsent(const struct iovec unsent[2])
{
    return unsent[0].iov_len + unsent[1].iov_len > 0;
}

void stream_note_written(struct iovec unsent[2], size_t bytes);
/* Its progress is the part of `bytes_written` that the peer's kernel has confirmed. */
wire_pulse stream_pulse(int fd, uint64_t bytes_written);
