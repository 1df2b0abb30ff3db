/* Frames over a TCP connection: the header, then the payload. A small frame costs one system call
 * at each end, and a large payload is read straight into its landing place. */
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "transport/transport.h"
#include "util/fd.h"
#include "util/sizes.h"

/* Read beyond the current payload. It holds several small frames, and is little to copy. */
#define READ_AHEAD 8192

typedef struct tcp_wire {
    wire wire;
    engine *engine;
    engine_watch watch;
    wire_memory memory;
    int fd;
    bool is_readable;
    bool is_writable;
    bool watches_output;
    int send_error;
    uint64_t bytes_written;
    uint64_t payload_read;

    frame_header outgoing;
    struct iovec unsent[2]; /* of the outgoing header and its payload */

    frame_header incoming;
    bool has_incoming;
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
    if (engine_watch_add(tcp->engine, &tcp->watch, fd, EPOLLIN) != BELAY_OK) {
        fd_close(&fd);
        free(tcp);
        errno = ENOMEM;
        return NULL;
    }
    return &tcp->wire;
}

/* ---- Sending ---- */

static bool has_unsent(const tcp_wire *tcp)
{
    return tcp->unsent[0].iov_len + tcp->unsent[1].iov_len > 0;
}

static void note_written(tcp_wire *tcp, size_t bytes)
{
    tcp->bytes_written += bytes;
    for (size_t i = 0; i < count_of(tcp->unsent) && bytes > 0; i++) {
        size_t part = smaller(bytes, tcp->unsent[i].iov_len);
        tcp->unsent[i].iov_base = (char *)tcp->unsent[i].iov_base + part;
        tcp->unsent[i].iov_len -= part;
        bytes -= part;
    }
}

static void write_unsent(tcp_wire *tcp)
{
    if (!has_unsent(tcp) || !tcp->is_writable || tcp->send_error)
        return;

    struct msghdr message = {.msg_iov = tcp->unsent, .msg_iovlen = count_of(tcp->unsent)};
    ssize_t written = sendmsg(tcp->fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (written >= 0) {
        note_written(tcp, (size_t)written);
    } else if (errno != EAGAIN && errno != EINTR) {
        /* What the peer sent before it went is still to be read. */
        tcp->send_error = errno;
        tcp->is_readable = true;
    }

    tcp->is_writable = !has_unsent(tcp);
    if (tcp->watches_output == tcp->is_writable) {
        tcp->watches_output = !tcp->is_writable;
        engine_watch_change(tcp->engine, &tcp->watch,
                            tcp->watches_output ? EPOLLIN | EPOLLOUT : EPOLLIN);
    }
}

static bool tcp_send(wire *base, const frame_header *header, const void *payload)
{
    tcp_wire *tcp = as_tcp(base);
    write_unsent(tcp);
    if (has_unsent(tcp))
        return false;

    tcp->outgoing = *header;
    tcp->unsent[0] = (struct iovec){&tcp->outgoing, sizeof tcp->outgoing};
    tcp->unsent[1] = (struct iovec){(void *)payload, header->bytes};
    write_unsent(tcp);
    return true;
}

/* ---- Receiving ---- */

static wire_result end_with(tcp_wire *tcp, wire_result result, int error, const char *reason)
{
    char text[64];
    tcp->wire.error = error;
    snprintf(tcp->wire.reason, sizeof tcp->wire.reason, "%s",
             reason ? reason : strerror_r(error, text, sizeof text));
    return result;
}

static char *landing_place(const tcp_wire *tcp)
{
    return tcp->memory.landing + tcp->incoming.offset + tcp->landed;
}

/* Uses what has been read ahead. WIRE_IDLE if that is not enough. */
static wire_result parse_ahead(tcp_wire *tcp)
{
    if (!tcp->has_incoming) {
        if (tcp->ahead_end - tcp->ahead_start < sizeof tcp->incoming)
            return WIRE_IDLE;
        memcpy(&tcp->incoming, tcp->ahead + tcp->ahead_start, sizeof tcp->incoming);
        if ((uint64_t)tcp->incoming.offset + tcp->incoming.bytes > tcp->memory.bytes)
            return end_with(tcp, WIRE_FAULTY, EMSGSIZE, "a payload lies outside the landing area");
        tcp->ahead_start += sizeof tcp->incoming;
        tcp->has_incoming = true;
        tcp->landed = 0;
    }
    size_t part = smaller(tcp->incoming.bytes - tcp->landed, tcp->ahead_end - tcp->ahead_start);
    memcpy(landing_place(tcp), tcp->ahead + tcp->ahead_start, part);
    tcp->ahead_start += part;
    tcp->landed += part;
    tcp->payload_read += part;
    return tcp->landed == tcp->incoming.bytes ? WIRE_FRAME : WIRE_IDLE;
}

/* WIRE_IDLE unless the stream has ended. */
static wire_result read_more(tcp_wire *tcp)
{
    size_t kept = tcp->ahead_end - tcp->ahead_start;
    memmove(tcp->ahead, tcp->ahead + tcp->ahead_start, kept);
    tcp->ahead_start = 0;
    tcp->ahead_end = kept;

    size_t missing = tcp->has_incoming ? tcp->incoming.bytes - tcp->landed : 0;
    size_t room = sizeof tcp->ahead - kept;
    ssize_t got;
    if (missing > 0) {
        struct iovec places[] = {{landing_place(tcp), missing}, {tcp->ahead + kept, room}};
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
        tcp->is_readable = (size_t)got == missing + room || tcp->send_error;
        return WIRE_IDLE;
    }
    if (tcp->send_error)
        return end_with(tcp, WIRE_BROKEN, tcp->send_error, NULL);
    if (got == 0)
        return end_with(tcp, WIRE_BROKEN, EPIPE, "the peer closed the connection");
    if (errno != EAGAIN && errno != EINTR)
        return end_with(tcp, errno == EFAULT ? WIRE_FAULTY : WIRE_BROKEN, errno, NULL);
    tcp->is_readable = false;
    return WIRE_IDLE;
}

static wire_result tcp_receive(wire *base, frame_header *header)
{
    tcp_wire *tcp = as_tcp(base);
    write_unsent(tcp);

    wire_result result;
    while ((result = parse_ahead(tcp)) == WIRE_IDLE && tcp->is_readable) {
        result = read_more(tcp);
        if (result != WIRE_IDLE)
            break;
    }
    if (result == WIRE_FRAME) {
        *header = tcp->incoming;
        tcp->has_incoming = false;
    }
    return result;
}

static wire_pulse tcp_pulse(wire *base)
{
    tcp_wire *tcp = as_tcp(base);
    /* Headers do not count: the peer's pings may pass where this end's chunks do not. */
    wire_pulse pulse = {.progress = tcp->payload_read};

    int unconfirmed;
    if (ioctl(tcp->fd, SIOCOUTQ, &unconfirmed) == 0) {
        pulse.progress += tcp->bytes_written - (uint64_t)unconfirmed;
        pulse.is_drained = unconfirmed == 0 && !has_unsent(tcp) && !tcp->send_error;
    }

    struct tcp_info info;
    socklen_t length = sizeof info;
    if (getsockopt(tcp->fd, IPPROTO_TCP, TCP_INFO, &info, &length) == 0)
        pulse.is_stuck = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
    return pulse;
}

static void tcp_close(wire *base)
{
    tcp_wire *tcp = as_tcp(base);
    engine_watch_remove(tcp->engine, &tcp->watch);
    fd_close(&tcp->fd);
}

/* Only this thread's reads ever write to the landing area. */
static bool tcp_is_closed(wire *base)
{
    return as_tcp(base)->fd < 0;
}

static void tcp_free(wire *base)
{
    free(as_tcp(base));
}

const transport tcp_transport = {.open = tcp_open,
                                 .send = tcp_send,
                                 .receive = tcp_receive,
                                 .pulse = tcp_pulse,
                                 .close = tcp_close,
                                 .is_closed = tcp_is_closed,
                                 .free = tcp_free};
