/* A window in the rank's kind of memory, and bytes to put into it that can be told apart. In a rank
 * only, one thread for each window. */
#pragma once

#include "harness/buffer.h"
#include "harness/expect.h"

typedef struct rank_window {
    job_rank *self;
    belay_window *handle;
    char *base;
    size_t bytes;
} rank_window;

/* With the other ranks. */
rank_window window_open(job_rank *self, size_t bytes, int signals);
void window_close(const rank_window *w);

/* Each expects to be posted, with the rank's options, once there is room. */
belay_token window_put(const rank_window *w, const void *source, size_t bytes, int peer,
                       size_t offset, int signal);
belay_token window_signal(const rank_window *w, int peer, int signal);
belay_token window_wait(const rank_window *w, int peer, int signal, uint64_t at_least);

void expect_window_holds(const rank_window *w, size_t offset, const void *expected, size_t bytes);
void expect_window_pattern(const rank_window *w, size_t offset, size_t bytes, uint64_t seed);
void expect_window_zero(const rank_window *w, size_t offset, size_t bytes);
/* With the other ranks: the signal of the rank before this one has reached the count, and has not
 * passed it. Afterwards it is one higher. */
void expect_signal_stands_at(const rank_window *w, int signal, uint64_t count);

/* No byte of a pattern is 0. The image is on the heap. */
unsigned char *pattern_image(size_t bytes, uint64_t seed);
void pattern_write(const buffer *to, uint64_t seed);
buffer pattern_buffer(const job_rank *self, size_t bytes, uint64_t seed);

/* The neighbours in a ring of the ranks. */
int rank_after(const job_rank *self);
int rank_before(const job_rank *self);
