/* Frames over a TCP connection: an envelope, then the payload. A small frame costs one system call
 * at each end, and a large payload is read straight into its landing place.
 *
 * A wire that carries much may be given strands, which then take the large frames in turn. The
 * receiver puts the frames of all connections back in the order that their envelopes give. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "transport/tcp_strand.h"
#include "util/fd.h"
#include "util/sizes.h"

/* Read beyond the current payload. It holds several small frames, and is little to copy. */
#define READ_AHEAD 8192
/* A smaller payload is sent sooner than it is handed to another thread. */
#define BULK_BYTES (64 * 1024)
/* A wire has carried this many such payloads before strands are worth their set-up. */
#define BULK_FRAMES 8

typedef struct tcp_wire {
    wire wire;
    engine *engine;
    engine_watch watch;
    wire_memory memory;
    int fd;
    bool is_readable;
    bool is_writable;
    uint32_t watched_events;
    int error;   /* the first on any connection. What has arrived is still to be read */
    bool is_dry; /* since that error, the first connection has been read to its end */
    uint64_t bytes_written;
    uint64_t bytes_confirmed;
    uint64_t payload_read;

    uint64_t bulk_frames; /* sent and received */
    unsigned next_strand;
    strand *strands[TCP_STRANDS_MAX]; /* any may be NULL */

    uint64_t frames_sent;
    envelope outgoing;
    struct iovec unsent[2]; /* of the outgoing envelope and its payload */

    uint64_t frames_received;
    envelope incoming;
    char *place;        /* of the incoming payload; NULL until its envelope is here */
    size_t landed;      /* of the incoming payload */
    size_t ahead_start; /* ahead[ahead_start, ahead_end) is read and not yet used */
    size_t ahead_end;
    char ahead[READ_AHEAD];
} tcp_wire;

static tcp_wire *as_tcp(wire *base)
{
    return container_of(base, tcp_wire, wire);
}

static void on_ready(engine_watch *watch, uint32_t events)
{
    tcp_wire *tcp = container_of(watch, tcp_wire, watch);
    tcp->is_readable |= (events & ~(uint32_t)EPOLLOUT) != 0;
    tcp->is_writable |= (events & EPOLLOUT) != 0;
}

static bool has_whole_frame(const tcp_wire *tcp)
{
    return tcp->place && tcp->landed == tcp->incoming.header.bytes;
}

/* Nothing is read while a frame waits for an earlier one on a strand, or after the end. What the
 * socket has to say meanwhile is reported once, or the engine would never rest. */
static void update_watch(tcp_wire *tcp)
{
    bool is_held = tcp->is_dry || (has_whole_frame(tcp) && tcp->is_readable);
    uint32_t events = EPOLLIN | (tcp->is_writable ? 0 : EPOLLOUT) | (is_held ? EPOLLET : 0);
    if (events != tcp->watched_events)
        engine_watch_change(tcp->engine, &tcp->watch, events);
    tcp->watched_events = events;
}

static wire *tcp_open(const wire_plan *plan, int fd)
{
    tcp_wire *tcp = calloc(1, sizeof *tcp);
    if (!tcp) {
        fd_close(&fd);
        return NULL;
    }
    tcp->wire.transport = &tcp_transport;
    tcp->engine = plan->engine;
    tcp->memory = plan->memory;
    tcp->fd = fd;
    tcp->is_readable = true;
    tcp->is_writable = true;
    tcp->watch.ready = on_ready;
    tcp->watched_events = EPOLLIN;
    if (engine_watch_add(tcp->engine, &tcp->watch, fd, EPOLLIN) != BELAY_OK) {
        fd_close(&fd);
        free(tcp);
        errno = ENOMEM;
        return NULL;
    }
    return &tcp->wire;
}

static void note_error(tcp_wire *tcp, int error)
{
    if (!tcp->error || error == EMSGSIZE || error == EPROTO)
        tcp->error = error;
}

/* ---- Strands ---- */

bool tcp_wants_strands(wire *base)
{
    return base->transport == &tcp_transport && as_tcp(base)->bulk_frames >= BULK_FRAMES;
}

void tcp_add_strand(wire *base, int number, int fd)
{
    tcp_wire *tcp = as_tcp(base);
    if (base->transport != &tcp_transport || tcp->strands[number])
        fd_close(&fd);
    else
        tcp->strands[number] = strand_open(tcp->engine, &tcp->memory, fd);
}

static bool send_on_strand(tcp_wire *tcp, const envelope *cover, const void *payload)
{
    if (cover->header.bytes < BULK_BYTES)
        return false;
    tcp->bulk_frames++;
    for (int tries = 0; tries < TCP_STRANDS_MAX; tries++) {
        strand *next = tcp->strands[tcp->next_strand++ % TCP_STRANDS_MAX];
        if (next && strand_send(next, cover, payload))
            return true;
    }
    return false;
}

/* The one that holds the next frame, or NULL. */
static strand *find_due_strand(const tcp_wire *tcp)
{
    for (int i = 0; i < TCP_STRANDS_MAX; i++) {
        const envelope *oldest = tcp->strands[i] ? strand_peek(tcp->strands[i]) : NULL;
        if (oldest && oldest->position == tcp->frames_received)
            return tcp->strands[i];
    }
    return NULL;
}

/* What was sent on a connection that has ended may be lost, so all of them have to go. True if no
 * strand will bring anything more. */
static bool check_strands(tcp_wire *tcp)
{
    bool have_ended = true;
    for (int i = 0; i < TCP_STRANDS_MAX; i++) {
        strand *each = tcp->strands[i];
        /* The peer has turned it down. */
        if (each && strand_is_closed(each) && !strand_is_joined(each)) {
            strand_free(each);
            each = tcp->strands[i] = NULL;
        }
        int error = each ? strand_error(each) : 0;
        if (error && strand_is_joined(each))
            note_error(tcp, error);
        have_ended &= !each || error;
    }
    for (int i = 0; i < TCP_STRANDS_MAX && tcp->error; i++)
        if (tcp->strands[i])
            strand_drain(tcp->strands[i]);
    return have_ended;
}

/* ---- Sending ---- */

static bool has_unsent(const tcp_wire *tcp)
{
    return stream_has_unsent(tcp->unsent);
}

static void write_unsent(tcp_wire *tcp)
{
    if (!has_unsent(tcp) || !tcp->is_writable || tcp->error)
        return;

    struct msghdr message = {.msg_iov = tcp->unsent, .msg_iovlen = count_of(tcp->unsent)};
    ssize_t written = sendmsg(tcp->fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (written >= 0) {
        tcp->bytes_written += (uint64_t)written;
        stream_note_written(tcp->unsent, (size_t)written);
    } else if (errno != EAGAIN && errno != EINTR) {
        note_error(tcp, errno);
    }

    tcp->is_writable = !has_unsent(tcp);
    update_watch(tcp);
}

static bool tcp_send(wire *base, const frame_header *header, const void *payload)
{
    tcp_wire *tcp = as_tcp(base);
    write_unsent(tcp);
    if (has_unsent(tcp))
        return false;

    tcp->outgoing = (envelope){tcp->frames_sent++, *header};
    if (send_on_strand(tcp, &tcp->outgoing, payload))
        return true;
    tcp->unsent[0] = (struct iovec){&tcp->outgoing, sizeof tcp->outgoing};
    tcp->unsent[1] = (struct iovec){(void *)payload, header->bytes};
    write_unsent(tcp);
    return true;
}

/* ---- Receiving ---- */

static wire_result end_wire(tcp_wire *tcp)
{
    char text[64];
    int error = tcp->error;
    const char *reason = error == EMSGSIZE ? "a payload lies outside the landing area"
                         : error == EPROTO ? "its frames are out of order"
                         : error == EPIPE  ? "the peer closed the connection"
                                           : strerror_r(error, text, sizeof text);
    tcp->wire.error = error;
    snprintf(tcp->wire.reason, sizeof tcp->wire.reason, "%s", reason);
    return error == EMSGSIZE || error == EPROTO || error == EFAULT ? WIRE_FAULTY : WIRE_BROKEN;
}

static void stop_reading(tcp_wire *tcp, int error)
{
    note_error(tcp, error);
    tcp->is_dry = true;
}

static void take_envelope(tcp_wire *tcp)
{
    const frame_header *header = &tcp->incoming.header;
    memcpy(&tcp->incoming, tcp->ahead + tcp->ahead_start, sizeof tcp->incoming);
    tcp->ahead_start += sizeof tcp->incoming;
    tcp->landed = 0;
    if (tcp->incoming.position < tcp->frames_received) {
        stop_reading(tcp, EPROTO);
        return;
    }
    tcp->place = wire_landing_place(&tcp->memory, header->offset, header->bytes);
    if (!tcp->place)
        stop_reading(tcp, EMSGSIZE);
}

/* Uses what has been read ahead. */
static void parse_ahead(tcp_wire *tcp)
{
    if (!tcp->place && tcp->ahead_end - tcp->ahead_start >= sizeof tcp->incoming)
        take_envelope(tcp);
    if (!tcp->place)
        return;

    size_t part =
        smaller(tcp->incoming.header.bytes - tcp->landed, tcp->ahead_end - tcp->ahead_start);
    memcpy(tcp->place + tcp->landed, tcp->ahead + tcp->ahead_start, part);
    tcp->ahead_start += part;
    tcp->landed += part;
    tcp->payload_read += part;
}

static void read_more(tcp_wire *tcp)
{
    size_t kept = tcp->ahead_end - tcp->ahead_start;
    memmove(tcp->ahead, tcp->ahead + tcp->ahead_start, kept);
    tcp->ahead_start = 0;
    tcp->ahead_end = kept;

    size_t missing = tcp->place ? tcp->incoming.header.bytes - tcp->landed : 0;
    size_t room = sizeof tcp->ahead - kept;
    ssize_t got;
    if (missing > 0) {
        struct iovec places[] = {{tcp->place + tcp->landed, missing}, {tcp->ahead + kept, room}};
        struct msghdr message = {.msg_iov = places, .msg_iovlen = count_of(places)};
        got = recvmsg(tcp->fd, &message, MSG_DONTWAIT);
    } else {
        got = recv(tcp->fd, tcp->ahead + kept, room, MSG_DONTWAIT);
    }

    if (got > 0) {
        size_t in_place = smaller((size_t)got, missing);
        tcp->payload_read += in_place;
        tcp->landed += in_place;
        tcp->ahead_end += (size_t)got - in_place;
        /* A short read has emptied the socket: no need to ask again. */
        tcp->is_readable = (size_t)got == missing + room;
    } else if (got == 0 || tcp->error || (errno != EAGAIN && errno != EINTR)) {
        stop_reading(tcp, got == 0 ? EPIPE : errno);
    } else {
        tcp->is_readable = false;
    }
}

/* As far as the first connection's next frame. */
static void read_frame(tcp_wire *tcp)
{
    while (!tcp->is_dry && !has_whole_frame(tcp)) {
        parse_ahead(tcp);
        if (tcp->is_dry || has_whole_frame(tcp) || !(tcp->is_readable || tcp->error))
            return;
        read_more(tcp);
    }
}

static bool take_due_frame(tcp_wire *tcp, frame_header *header)
{
    strand *holder;
    if (has_whole_frame(tcp) && tcp->incoming.position == tcp->frames_received) {
        *header = tcp->incoming.header;
        tcp->place = NULL;
    } else if ((holder = find_due_strand(tcp))) {
        *header = strand_peek(holder)->header;
        strand_take(holder);
    } else {
        return false;
    }
    tcp->frames_received++;
    tcp->bulk_frames += header->bytes >= BULK_BYTES;
    return true;
}

static wire_result tcp_receive(wire *base, frame_header *header)
{
    tcp_wire *tcp = as_tcp(base);
    write_unsent(tcp);
    read_frame(tcp);
    /* Before the look for a frame, which may land just before its strand ends. */
    bool have_strands_ended = check_strands(tcp);
    if (tcp->error)
        read_frame(tcp);

    bool has_frame = take_due_frame(tcp, header);
    update_watch(tcp);
    if (has_frame)
        return WIRE_FRAME;
    /* An earlier frame went with a strand that ended before its greeting was read. */
    if (have_strands_ended && has_whole_frame(tcp))
        note_error(tcp, ECONNABORTED);
    return have_strands_ended && tcp->error ? end_wire(tcp) : WIRE_IDLE;
}

static bool tcp_rest(wire *base)
{
    tcp_wire *tcp = as_tcp(base);
    for (int i = 0; i < TCP_STRANDS_MAX; i++)
        if (tcp->strands[i])
            strand_rest(tcp->strands[i]);
    return !find_due_strand(tcp);
}

static wire_pulse tcp_pulse(wire *base)
{
    tcp_wire *tcp = as_tcp(base);
    /* Headers do not count: the peer's pings may pass where this end's chunks do not. */
    wire_pulse pulse = {.progress = tcp->payload_read, .is_drained = true};
    for (int i = 0; i < TCP_STRANDS_MAX; i++) {
        if (!tcp->strands[i] || !strand_is_joined(tcp->strands[i]))
            continue;
        wire_pulse part = strand_pulse(tcp->strands[i]);
        pulse.progress += part.progress;
        pulse.is_stuck |= part.is_stuck;
        pulse.is_drained &= part.is_drained;
    }

    /* Nor do this end's pings, while they pass payloads that are held up on a strand. */
    wire_pulse own = stream_pulse(tcp->fd, tcp->bytes_written);
    if (pulse.is_drained)
        tcp->bytes_confirmed = own.progress;
    pulse.progress += tcp->bytes_confirmed;
    pulse.is_stuck |= own.is_stuck;
    pulse.is_drained &= own.is_drained && !has_unsent(tcp) && !tcp->error;
    return pulse;
}

static void tcp_close(wire *base)
{
    tcp_wire *tcp = as_tcp(base);
    engine_watch_remove(tcp->engine, &tcp->watch);
    fd_close(&tcp->fd);
    for (int i = 0; i < TCP_STRANDS_MAX; i++)
        if (tcp->strands[i])
            strand_close(tcp->strands[i]);
}

static bool tcp_is_closed(wire *base)
{
    tcp_wire *tcp = as_tcp(base);
    for (int i = 0; i < TCP_STRANDS_MAX; i++)
        if (tcp->strands[i] && !strand_is_closed(tcp->strands[i]))
            return false;
    return tcp->fd < 0;
}

static void tcp_free(wire *base)
{
    tcp_wire *tcp = as_tcp(base);
    for (int i = 0; i < TCP_STRANDS_MAX; i++)
        if (tcp->strands[i])
            strand_free(tcp->strands[i]);
    free(tcp);
}

const transport tcp_transport = {.open = tcp_open,
                                 .send = tcp_send,
                                 .receive = tcp_receive,
                                 .rest = tcp_rest,
                                 .pulse = tcp_pulse,
                                 .close = tcp_close,
                                 .is_closed = tcp_is_closed,
                                 .free = tcp_free};
