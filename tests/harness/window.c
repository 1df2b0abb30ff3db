#include "harness/window.h"

#include <stdlib.h>
#include <string.h>

#define post_when_there_is_room(status, call)                                                      \
    for (int64_t give_up = now_ms() + PATIENCE_MS;                                                 \
         ((status) = (call)) == BELAY_ERR_AGAIN && now_ms() < give_up;)                            \
    sleep_ms(1)

rank_window window_open(job_rank *self, size_t bytes, int signals)
{
    rank_window w = {.self = self, .bytes = bytes};
    belay_token token = 0;
    expect_posted(belay_window_create(self->comm, bytes, signals, &w.handle, &self->opts, &token));
    expect_ok(token);
    w.base = belay_window_base(w.handle);
    expect(w.base || bytes == 0);
    return w;
}

void window_close(const rank_window *w)
{
    belay_token token = 0;
    expect_posted(belay_window_destroy(w->handle, NULL, &token));
    expect_ok(token);
}

belay_token window_put(const rank_window *w, const void *source, size_t bytes, int peer,
                       size_t offset, int signal)
{
    const belay_opts *opts = &w->self->opts;
    belay_token token = 0;
    belay_status put;
    post_when_there_is_room(
        put, belay_put(w->handle, source, bytes, peer, offset, signal, opts, &token));
    expect_posted(put);
    return token;
}

belay_token window_signal(const rank_window *w, int peer, int signal)
{
    return window_put(w, NULL, 0, peer, 0, signal);
}

belay_token window_wait(const rank_window *w, int peer, int signal, uint64_t at_least)
{
    const belay_opts *opts = &w->self->opts;
    belay_token token = 0;
    belay_status wait;
    post_when_there_is_room(wait,
                            belay_wait_signal(w->handle, peer, signal, at_least, opts, &token));
    expect_posted(wait);
    return token;
}

/* ---- Contents ---- */

static void compare(const unsigned char *actual, const unsigned char *expected, size_t bytes,
                    size_t offset)
{
    /* The last byte first: it is the likeliest to be still on its way. */
    size_t at = bytes - 1;
    unsigned char found = actual[at];
    if (found == expected[at]) {
        if (memcmp(actual, expected, bytes) == 0)
            return;
        for (at = 0; (found = actual[at]) == expected[at] && at < bytes - 1;)
            at++;
    }
    fail("byte %zu of the %zu at offset %zu of the window is %#x, not %#x", at, bytes, offset,
         found, expected[at]);
}

void expect_window_holds(const rank_window *w, size_t offset, const void *expected, size_t bytes)
{
    expect(offset + bytes <= w->bytes);
    if (bytes == 0)
        return;
    if (!w->self->on_gpu) {
        compare((unsigned char *)w->base + offset, expected, bytes, offset);
        return;
    }
    unsigned char *copy = malloc(bytes);
    expect(copy);
    device_copy(copy, w->base + offset, bytes);
    compare(copy, expected, bytes, offset);
    free(copy);
}

void expect_window_pattern(const rank_window *w, size_t offset, size_t bytes, uint64_t seed)
{
    unsigned char *expected = pattern_image(bytes, seed);
    expect_window_holds(w, offset, expected, bytes);
    free(expected);
}

void expect_window_zero(const rank_window *w, size_t offset, size_t bytes)
{
    void *zeros = calloc(bytes + 1, 1);
    expect(zeros);
    expect_window_holds(w, offset, zeros, bytes);
    free(zeros);
}

void expect_signal_stands_at(const rank_window *w, int signal, uint64_t count)
{
    job_rank *self = w->self;
    expect_ok(window_wait(w, rank_before(self), signal, count));
    rank_meet(self);
    /* In turns, since a rank's signal would queue behind its own wait on a stream. */
    for (int waiter = 0; waiter < self->size; waiter++) {
        belay_token one_more = 0;
        if (self->rank == waiter) {
            one_more = window_wait(w, rank_before(self), signal, count + 1);
            expect_pending(one_more, 20);
        }
        rank_meet(self);
        if (rank_after(self) == waiter)
            expect_ok(window_signal(w, waiter, signal));
        if (one_more)
            expect_ok(one_more);
        rank_meet(self);
    }
}

/* ---- Patterns ---- */

unsigned char *pattern_image(size_t bytes, uint64_t seed)
{
    size_t count = bytes / 8 + 1;
    uint64_t *words = malloc(8 * count);
    expect(words);
    for (size_t i = 0; i < count; i++) {
        uint64_t mixed = (i + 1 + seed * 0x632be59bd9b4e019) * 0x9e3779b97f4a7c15;
        words[i] = (mixed ^ mixed >> 29) | 0x0101010101010101;
    }
    return (unsigned char *)words;
}

void pattern_write(const buffer *to, uint64_t seed)
{
    unsigned char *image = pattern_image(to->bytes, seed);
    buffer_write(to, image);
    free(image);
}

buffer pattern_buffer(const job_rank *self, size_t bytes, uint64_t seed)
{
    buffer source = buffer_new(self->on_gpu, bytes, AT_GUARD_PAGE);
    pattern_write(&source, seed);
    return source;
}

int rank_after(const job_rank *self)
{
    return (self->rank + 1) % self->size;
}

int rank_before(const job_rank *self)
{
    return (self->rank + self->size - 1) % self->size;
}
