/* The feed: lines for a program that watches this process, as `belay chaos` does, written to the
 * pipe that the option `feed` names. Any thread. It never blocks: a line that the pipe has no room
 * for is dropped. docs/chaos.md has the format. */
#pragma once

#include <belay.h>
#include <stdatomic.h>
#include <stdbool.h>

extern atomic_int feed_pipe;

static inline bool feed_is_on(void)
{
    return atomic_load_explicit(&feed_pipe, memory_order_relaxed) >= 0;
}

/* The first pipe serves for the life of the process. An empty path does nothing. */
belay_status feed_open(const char *path);
void feed_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* An operation has ended OK. Those that follow closely share a line. */
void feed_progress(void);
