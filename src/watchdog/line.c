#include "watchdog/line.h"

#include <errno.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "util/fd.h"

#define INPUT_BYTES 4096
/* Passing notes do not pile up behind this much, for a peer that is stopped. */
#define BACKLOG_BYTES 65536
/* More than a socket holds; it only bounds the time spent on a peer that never pauses. */
#define READS_MAX 2048

struct line {
    int fd;
    bool has_failed;
    bool is_blocked;
    void (*readable)(void *arg);
    void *arg;
    struct event reading;
    struct event writing;
    struct evbuffer *output;
    size_t filled;
    char input[INPUT_BYTES];
};

static void on_readable(evutil_socket_t fd, short events, void *arg)
{
    (void)fd;
    (void)events;
    line *line = arg;
    line->readable(line->arg);
}

static void on_writable(evutil_socket_t fd, short events, void *arg)
{
    (void)fd;
    (void)events;
    line *line = arg;
    line->is_blocked = false;
    line_flush(line);
}

static void close_socket(int *fd, bool is_abrupt)
{
    struct linger at_once = {.l_onoff = 1, .l_linger = 0};
    if (is_abrupt)
        (void)setsockopt(*fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    fd_close(fd);
}

line *line_open(int fd, void (*readable)(void *arg), void *arg)
{
    line *made = calloc(1, sizeof *made);
    if (!made) {
        close_socket(&fd, true);
        return NULL;
    }

    struct event_base *base = loop_base(LOOP_CONTROL);
    made->fd = fd;
    made->readable = readable;
    made->arg = arg;
    made->output = evbuffer_new();
    event_assign(&made->reading, base, fd, EV_READ | EV_PERSIST, on_readable, made);
    event_assign(&made->writing, base, fd, EV_WRITE, on_writable, made);
    if (!made->output || event_add(&made->reading, NULL) != 0) {
        line_close(made, true);
        return NULL;
    }
    return made;
}

void line_close(line *line, bool is_abrupt)
{
    event_del(&line->reading);
    event_del(&line->writing);
    if (line->output) {
        /* An orderly close promises that nothing was held back. */
        is_abrupt |= evbuffer_get_length(line->output) > 0;
        evbuffer_free(line->output);
    }
    close_socket(&line->fd, is_abrupt);
    free(line);
}

bool line_send(line *line, const note *note)
{
    if (line->has_failed ||
        (!note_is_lasting(note) && evbuffer_get_length(line->output) > BACKLOG_BYTES))
        return true;
    return evbuffer_add(line->output, note, note_bytes(note->kind)) == 0;
}

void line_flush(line *line)
{
    struct evbuffer_iovec piece;
    while (!line->has_failed && !line->is_blocked && evbuffer_get_length(line->output) > 0 &&
           evbuffer_peek(line->output, -1, NULL, &piece, 1) > 0) {
        ssize_t sent = send(line->fd, piece.iov_base, piece.iov_len, MSG_NOSIGNAL);
        if (sent >= 0) {
            evbuffer_drain(line->output, (size_t)sent);
        } else if (errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM) {
            line->is_blocked = event_add(&line->writing, NULL) == 0;
            return;
        } else if (errno != EINTR) {
            /* The send has used up the socket's error, and a read will now see a plain end. */
            line->has_failed = true;
        }
    }
}

static bool deliver_input(line *line, int size, void (*deliver)(void *arg, const note *note),
                          void *arg)
{
    size_t used = 0;
    while (line->filled - used >= NOTE_HEADER_BYTES) {
        note taken = {0};
        memcpy(&taken, line->input + used, NOTE_HEADER_BYTES);
        size_t bytes = note_bytes(taken.kind);
        if (line->filled - used < bytes)
            break;

        memcpy(&taken, line->input + used, bytes);
        if (!note_is_valid(&taken, size))
            return false;
        used += bytes;
        deliver(arg, &taken);
    }
    line->filled -= used;
    memmove(line->input, line->input + used, line->filled);
    return true;
}

line_state line_read(line *line, int size, bool drains,
                     void (*deliver)(void *arg, const note *note), void *arg)
{
    for (int reads = 0; reads < READS_MAX; reads++) {
        ssize_t got = recv(line->fd, line->input + line->filled, INPUT_BYTES - line->filled, 0);
        if (got == 0)
            return line->has_failed ? LINE_BROKEN : LINE_CLOSED;
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return errno == EAGAIN ? LINE_OPEN : LINE_BROKEN;

        line->filled += (size_t)got;
        bool had_room = line->filled < INPUT_BYTES;
        if (!deliver_input(line, size, deliver, arg))
            return LINE_GARBLED;
        if (had_room && !drains)
            break;
    }
    return LINE_OPEN;
}
