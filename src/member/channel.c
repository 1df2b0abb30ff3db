#include "member/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "progress/loop.h"
#include "util/fd.h"

/* For the small notes that can queue up behind a large one. */
#define OUT_SLACK 16384

typedef struct frame {
    uint32_t kind;
    uint32_t bytes;
} frame;

struct channel {
    channel_plan plan;
    int fd;
    struct event readable;
    struct event writable;
    size_t in_bytes;
    size_t out_bytes;
    char *out;
    char in[]; /* a frame and its note; `out` follows */
};

static void flush(channel *line)
{
    ssize_t sent = send(line->fd, line->out, line->out_bytes, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) {
        /* The reading side reports it, after what the other end had still to say. */
        line->out_bytes = 0;
        return;
    }
    if (sent > 0) {
        line->out_bytes -= (size_t)sent;
        memmove(line->out, line->out + sent, line->out_bytes);
    }
    if (line->out_bytes && event_add(&line->writable, NULL) != 0)
        shutdown(line->fd, SHUT_RDWR);
}

void channel_send(channel *line, note_kind kind, const void *data, size_t bytes)
{
    frame header = {kind, (uint32_t)bytes};
    if (line->out_bytes + sizeof header + bytes > line->plan.largest_out + OUT_SLACK) {
        shutdown(line->fd, SHUT_RDWR);
        return;
    }
    memcpy(line->out + line->out_bytes, &header, sizeof header);
    if (bytes)
        memcpy(line->out + line->out_bytes + sizeof header, data, bytes);
    line->out_bytes += sizeof header + bytes;
    flush(line);
}

/* 0 once `in` holds that many bytes, or an errno. */
static int fill(channel *line, size_t bytes)
{
    while (line->in_bytes < bytes) {
        ssize_t got = recv(line->fd, line->in + line->in_bytes, bytes - line->in_bytes, 0);
        if (got <= 0)
            return got < 0 ? errno : ECONNRESET;
        line->in_bytes += (size_t)got;
    }
    return 0;
}

bool channel_poll(channel *line)
{
    frame header = {0};
    int error = fill(line, sizeof header);
    if (!error) {
        memcpy(&header, line->in, sizeof header);
        error = header.bytes > line->plan.largest_in ? EMSGSIZE
                                                     : fill(line, sizeof header + header.bytes);
    }
    if (error == EAGAIN)
        return false;

    line->in_bytes = 0;
    if (error)
        line->plan.on_broken(line->plan.arg);
    else
        line->plan.on_note(line->plan.arg, header.kind, line->in + sizeof header, header.bytes);
    return true;
}

static void on_ready(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    if (what & EV_WRITE)
        flush(arg);
    else
        channel_poll(arg);
}

channel *channel_open(int fd, const channel_plan *plan)
{
    size_t in_capacity = sizeof(frame) + plan->largest_in;
    channel *line = malloc(sizeof *line + in_capacity + plan->largest_out + OUT_SLACK);
    if (!line) {
        fd_close(&fd);
        return NULL;
    }
    *line = (channel){.plan = *plan, .fd = fd, .out = line->in + in_capacity};
    struct event_base *base = loop_base(LOOP_CONTROL);
    event_assign(&line->readable, base, fd, EV_READ | EV_PERSIST, on_ready, line);
    event_assign(&line->writable, base, fd, EV_WRITE, on_ready, line);
    if (event_add(&line->readable, NULL) != 0) {
        channel_close(line);
        return NULL;
    }
    return line;
}

void channel_close(channel *line)
{
    if (!line)
        return;
    event_del(&line->readable);
    event_del(&line->writable);
    fd_close(&line->fd);
    free(line);
}
