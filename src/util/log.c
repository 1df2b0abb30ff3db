#include "util/log.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static atomic_int threshold = LOG_WARN;

void log_set_level(log_level level)
{
    atomic_store(&threshold, level);
}

void log_clean(char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            *text = ' ';
}

/* A full pipe would block the writer, and a broken one would raise SIGPIPE. */
static int stderr_has_room(void)
{
    struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
    return poll(&out, 1, 0) == 1 && out.revents == POLLOUT;
}

void log_line(log_level level, const char *format, ...)
{
    static const char *const labels[] = {"", "error", "warning", "info", "debug"};
    if ((int)level > atomic_load_explicit(&threshold, memory_order_relaxed))
        return;

    int saved = errno;
    char text[900];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    log_clean(text);

    /* Not dprintf: it waits for stdio's list of streams, which a blocked fflush(NULL) holds. */
    char line[sizeof text + 32];
    int length = snprintf(line, sizeof line, "belay: %s: %s\n", labels[level], text);
    while (stderr_has_room() && write(STDERR_FILENO, line, (size_t)length) < 0 && errno == EINTR)
        continue;
    errno = saved;
}
