#include "util/feed.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/refusal.h"

#define PROGRESS_EVERY (2 * MILLISECOND)

atomic_int feed_pipe = -1;
static _Atomic nanos last_progress;

static void forget_in_child(void)
{
    atomic_store(&feed_pipe, -1);
}

belay_status feed_open(const char *path)
{
    if (!*path || feed_is_on())
        return BELAY_OK;

    /* A file could block its writer. Being a reader too rules out SIGPIPE. */
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISFIFO(file.st_mode))
        return refuse(BELAY_ERR_INVALID, "feed: \"%s\" is not a pipe", path);
    int fd = fd_adopt(open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC));
    if (fd < 0)
        return refuse(BELAY_ERR_INVALID, "feed: cannot open \"%s\": %s", path, strerror(errno));

    if (pthread_atfork(NULL, NULL, forget_in_child) != 0) {
        fd_close(&fd);
        return refuse(BELAY_ERR_NO_MEMORY, "feed: there is no memory to open it");
    }
    if (!atomic_compare_exchange_strong(&feed_pipe, &(int){-1}, fd))
        fd_close(&fd);
    return BELAY_OK;
}

void feed_line(const char *format, ...)
{
    int fd = atomic_load(&feed_pipe);
    if (fd < 0)
        return;

    int saved = errno;
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    log_clean(text);

    /* Below PIPE_BUF, so it is written whole or not at all. */
    char line[sizeof text + 48];
    int length = snprintf(line, sizeof line, "%" PRId64 " %d %s\n", clock_raw(), getpid(), text);
    while (write(fd, line, (size_t)length) < 0 && errno == EINTR)
        continue;
    errno = saved;
}

void feed_progress(void)
{
    nanos now = clock_raw();
    if (now - atomic_load_explicit(&last_progress, memory_order_relaxed) < PROGRESS_EVERY)
        return;
    atomic_store_explicit(&last_progress, now, memory_order_relaxed);
    feed_line("ok");
}
