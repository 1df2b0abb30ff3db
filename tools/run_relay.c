#include "run_relay.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

/* Returns 0 or an errno. Another process may have made fd nonblocking, so stdio will not do. */
static int write_parts(int fd, struct iovec *parts, int count)
{
    while (count) {
        ssize_t written = writev(fd, parts, count);
        if (written < 0 && errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (written < 0 && errno != EINTR)
            return errno;

        size_t done = written < 0 ? 0 : (size_t)written;
        for (; count && done >= parts->iov_len; parts++, count--)
            done -= parts->iov_len;
        if (count) {
            parts->iov_base = (char *)parts->iov_base + done;
            parts->iov_len -= done;
        }
    }
    return 0;
}

/* Writes what is held, then rest, as one line. */
static void end_line(relay *stream, char *rest, size_t length)
{
    struct iovec parts[] = {
        {stream->prefix, strlen(stream->prefix)},
        {stream->line, stream->length},
        {rest, length},
        {"\n", 1},
    };
    if (!stream->error)
        stream->error = write_parts(stream->to, parts, 4);
    stream->length = 0;
}

static bool hold(relay *stream, const char *text, size_t length)
{
    size_t needed = stream->length + length;
    if (needed > stream->capacity) {
        char *larger = realloc(stream->line, 2 * needed);
        if (!larger)
            return false;
        stream->line = larger;
        stream->capacity = 2 * needed;
    }
    memcpy(stream->line + stream->length, text, length);
    stream->length = needed;
    return true;
}

static void pass_on(relay *stream, char *text, size_t length)
{
    while (length) {
        size_t room = RELAY_LINE_MAX - stream->length;
        const char *newline = memchr(text, '\n', MIN(length, room + 1));
        size_t piece = newline ? (size_t)(newline - text) : MIN(length, room);
        if (newline || length > room || !hold(stream, text, piece))
            end_line(stream, text, piece);
        piece += newline != NULL;
        text += piece;
        length -= piece;
    }
}

void relay_pump(relay *stream)
{
    if (stream->from < 0)
        return;

    /* One read past what is there now finds the end, and lets no rank starve the others. */
    int waiting = 0;
    ioctl(stream->from, FIONREAD, &waiting);
    do {
        char text[65536];
        ssize_t got = read(stream->from, text, sizeof text);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        if (got > 0)
            pass_on(stream, text, (size_t)got);
        /* With the pipe closed, the rank meets EPIPE as it would without a relay. */
        if (got <= 0 || stream->error == EPIPE) {
            relay_close(stream);
            return;
        }
        waiting -= (int)got;
    } while (waiting >= 0);
}

void relay_end_line(relay *stream)
{
    if (stream->length)
        end_line(stream, NULL, 0);
}

void relay_close(relay *stream)
{
    relay_end_line(stream);
    if (stream->from >= 0)
        close(stream->from);
    free(stream->line);
    stream->from = -1;
    stream->line = NULL;
    stream->capacity = 0;
}
