/* Calls on windows that must do nothing, and leave the communicator as it was. */
#include <limits.h>

#include "harness/trial.h"
#include "scenarios/windows.h"

#define BYTES ((size_t)1000)
#define SIGNALS 2

static void bad_creates_are_refused(job_rank *self)
{
    const int counts[] = {-1, BELAY_MAX_SIGNALS + 1, INT_MAX};
    belay_window *refused = NULL;
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        belay_token token = 0;
        refused = (belay_window *)self;
        expect_refused(
            belay_window_create(self->comm, BYTES, counts[i], &refused, &self->opts, &token),
            BELAY_ERR_INVALID, "signals");
        expect(!refused);
        expect_status(belay_test(token), BELAY_ERR_INVALID);
    }
    expect_status(belay_window_create(self->comm, BYTES, 1, NULL, &self->opts, NULL),
                  BELAY_ERR_INVALID);
    expect_status(belay_window_create(NULL, BYTES, 1, &refused, &self->opts, NULL),
                  BELAY_ERR_INVALID);
}

/* In a group it would overtake the collectives that are being kept. */
static void a_create_in_a_group_is_refused(job_rank *self)
{
    belay_window *refused = NULL;
    expect_status(belay_group_begin(), BELAY_OK);
    expect_refused(belay_window_create(self->comm, BYTES, 1, &refused, &self->opts, NULL),
                   BELAY_ERR_INVALID, "group");
    belay_group_end(NULL, NULL);
}

static void bad_puts_are_refused(const rank_window *w, const void *source)
{
    const belay_opts *opts = &w->self->opts;
    const int peer = rank_after(w->self);
    const struct {
        const void *source;
        size_t bytes;
        size_t offset;
        int peer;
        int signal;
        const char *cause;
    } puts[] = {
        {source, BYTES + 1, 0, peer, 0, "window"},
        {source, 1, BYTES, peer, 0, "window"},
        {source, 1, BYTES, w->self->rank, 0, "window"},
        {source, 16, SIZE_MAX - 7, peer, 0, "window"},
        {source, SIZE_MAX, 8, peer, 0, "bytes"},
        {source, 8, 0, -1, 0, "peer"},
        {source, 8, 0, w->self->size, 0, "peer"},
        {source, 8, 0, peer, SIGNALS, "signal"},
        {source, 8, 0, peer, -2, "signal"},
        {NULL, 8, 0, peer, 0, "NULL"},
        {w->base, 16, 8, w->self->rank, 0, "overlaps"},
    };
    for (size_t i = 0; i < sizeof puts / sizeof *puts; i++) {
        note("bad put %zu", i);
        belay_token token = 0;
        expect_refused(belay_put(w->handle, puts[i].source, puts[i].bytes, puts[i].peer,
                                 puts[i].offset, puts[i].signal, opts, &token),
                       BELAY_ERR_INVALID, puts[i].cause);
        expect_status(belay_test(token), BELAY_ERR_INVALID);
    }
    expect_status(belay_put(NULL, source, 8, peer, 0, 0, opts, NULL), BELAY_ERR_INVALID);
}

static void bad_waits_are_refused(const rank_window *w)
{
    const belay_opts *opts = &w->self->opts;
    const struct {
        int peer;
        int signal;
        const char *cause;
    } waits[] = {
        {-1, 0, "peer"}, {w->self->size, 0, "peer"}, {0, -1, "signal"}, {0, SIGNALS, "signal"}};
    for (size_t i = 0; i < sizeof waits / sizeof *waits; i++) {
        expect_refused(belay_wait_signal(w->handle, waits[i].peer, waits[i].signal, 1, opts, NULL),
                       BELAY_ERR_INVALID, waits[i].cause);
        expect_refused(
            belay_wait_next_signals(w->handle, waits[i].peer, waits[i].signal, 1, opts, NULL),
            BELAY_ERR_INVALID, waits[i].cause);
    }
    expect_status(belay_wait_signal(NULL, 0, 0, 1, opts, NULL), BELAY_ERR_INVALID);
}

static void the_other_kind_of_memory_is_refused(const rank_window *w, const void *source)
{
    const belay_opts *other = w->self->on_gpu ? NULL : BELAY_STREAM(NULL);
    belay_device_window handle;
    expect_status(belay_put(w->handle, source, 8, 0, 0, 0, other, NULL), BELAY_ERR_INVALID);
    expect_status(belay_wait_signal(w->handle, 0, 0, 1, other, NULL), BELAY_ERR_INVALID);
    expect_status(belay_window_get_handle(w->handle, 0, &handle),
                  w->self->on_gpu ? BELAY_OK : BELAY_ERR_INVALID);
    expect_status(belay_window_get_handle(w->handle, 0, NULL), BELAY_ERR_INVALID);
    expect_status(belay_window_get_handle(w->handle, -2, &handle), BELAY_ERR_INVALID);
}

/* Nor does its wait for the next signal count. */
static void a_group_with_a_bad_put_posts_nothing(const rank_window *w, const void *source)
{
    const job_rank *self = w->self;
    expect_status(belay_group_begin(), BELAY_OK);
    belay_token good = window_put(w, source, BYTES, rank_after(self), 0, 0);
    expect_posted(belay_wait_next_signals(w->handle, rank_before(self), 0, 5, &self->opts, NULL));
    expect_status(belay_put(w->handle, source, 1, 0, BYTES, 0, &self->opts, NULL),
                  BELAY_ERR_INVALID);
    expect_status(belay_group_end(NULL, NULL), BELAY_ERR_INVALID);
    expect_ends(good, BELAY_ERR_INVALID);
}

static void a_destroyed_window_is_stale(const rank_window *w, const void *source)
{
    const belay_opts *opts = &w->self->opts;
    belay_device_window handle;
    expect_status(belay_put(w->handle, source, 8, 0, 0, 0, opts, NULL), BELAY_ERR_STALE);
    expect_status(belay_wait_signal(w->handle, 0, 0, 1, opts, NULL), BELAY_ERR_STALE);
    expect_status(belay_window_destroy(w->handle, NULL, NULL), BELAY_ERR_STALE);
    if (w->self->on_gpu)
        expect_status(belay_window_get_handle(w->handle, 0, &handle), BELAY_ERR_STALE);
    expect(!belay_window_base(w->handle));
}

static void a_window_cannot_be_used_before_it_is_made(job_rank *self)
{
    rank_window w = {.self = self};
    belay_token create = 0;
    if (self->rank != 0)
        rank_meet(self);
    expect_posted(belay_window_create(self->comm, BYTES, 1, &w.handle, &self->opts, &create));
    if (self->rank == 0) {
        expect(!belay_window_base(w.handle));
        expect(belay_put(w.handle, NULL, 0, 0, 0, 0, &self->opts, NULL) < 0);
        expect(belay_wait_signal(w.handle, 0, 0, 0, &self->opts, NULL) < 0);
        rank_meet(self);
    }
    expect_ok(create);
    window_close(&w);
}

void bad_window_calls_are_refused(job_rank *self)
{
    note("refusals");
    bad_creates_are_refused(self);
    a_create_in_a_group_is_refused(self);
    a_window_cannot_be_used_before_it_is_made(self);
    rank_window w = window_open(self, BYTES, SIGNALS);
    buffer source = pattern_buffer(self, BYTES + 1, 1);
    bad_puts_are_refused(&w, source.data);
    bad_waits_are_refused(&w);
    the_other_kind_of_memory_is_refused(&w, source.data);
    a_group_with_a_bad_put_posts_nothing(&w, source.data);

    belay_token next = 0;
    expect_signal_stands_at(&w, 0, 0);
    expect_posted(belay_wait_next_signals(w.handle, rank_before(self), 0, 1, &self->opts, &next));
    expect_ok(next);
    expect_window_zero(&w, 0, BYTES);
    window_close(&w);
    a_destroyed_window_is_stale(&w, source.data);
    buffer_free(&source);
    expect_healthy(self);
}

void a_window_that_one_rank_cannot_get_fails_for_all(job_rank *self)
{
    note("a window of a petabyte");
    belay_window *vast = NULL;
    belay_token create = 0;
    size_t bytes = self->rank == 1 ? (size_t)1 << 50 : BYTES;
    expect_posted(belay_window_create(self->comm, bytes, 1, &vast, &self->opts, &create));
    expect_ends(create, BELAY_ERR_NO_MEMORY);
    expect(!belay_window_base(vast));
    expect(belay_put(vast, NULL, 0, 0, 0, 0, &self->opts, NULL) < 0);

    expect_allreduce(self, 100, 1);
    no_signal_is_ahead_of_its_data(self, BYTES, 1);
    expect_healthy(self);
}
