/* What puts leave in a window, and when a signal says so. */
#include <stdlib.h>
#include <string.h>

#include "harness/trial.h"
#include "scenarios/windows.h"

/* ---- Odd sizes and alignments ---- */

#define ODD_SOURCE_BYTES (600 * KiB)

static const size_t odd_sizes[] = {1,   2,    3,    7,    15,    16,    17,    31,
                                   255, 1021, 4096, 4099, 32771, 65537, 524309};
/* Past a multiple of 16, in the source and in the window. */
static const size_t odd_alignments[][2] = {{0, 0}, {1, 1}, {4, 8}, {0, 3}, {13, 6}};

odd_puts odd_puts_open(job_rank *self)
{
    odd_puts puts = {.source = pattern_buffer(self, ODD_SOURCE_BYTES, (uint64_t)self->rank)};
    size_t end = 0;
    for (size_t i = 0; i < ODD_PIECES; i++) {
        const size_t *alignment = odd_alignments[i % 5];
        puts.pieces[i] = (piece){.from = 16 * i + alignment[0],
                                 .to = (end / 16 + 1) * 16 + alignment[1],
                                 .bytes = odd_sizes[i / 5]};
        end = puts.pieces[i].to + puts.pieces[i].bytes;
    }
    puts.pieces[0].from = ODD_SOURCE_BYTES - puts.pieces[0].bytes;
    puts.share = (end + 15) / 16 * 16;
    puts.window = window_open(self, puts.share * (size_t)(self->size - 1) + end, 2);
    return puts;
}

void odd_puts_finish(odd_puts *puts)
{
    const rank_window *w = &puts->window;
    unsigned char *expected = calloc(w->bytes, 1);
    expect(expected);
    for (int sender = 0; sender < w->self->size; sender++) {
        unsigned char *source = pattern_image(ODD_SOURCE_BYTES, (uint64_t)sender);
        for (const piece *p = puts->pieces; p < puts->pieces + ODD_PIECES; p++)
            memcpy(expected + (size_t)sender * puts->share + p->to, source + p->from, p->bytes);
        free(source);
    }
    expect_window_holds(w, 0, expected, w->bytes);
    free(expected);
    window_close(w);
    buffer_free(&puts->source);
}

void odd_puts_are_exact(job_rank *self)
{
    note("odd puts");
    odd_puts puts = odd_puts_open(self);
    const char *source = puts.source.data;
    for (int peer = 0; peer < self->size; peer++)
        for (int i = 0; i < ODD_PIECES; i++)
            window_put(&puts.window, source + puts.pieces[i].from, puts.pieces[i].bytes, peer,
                       (size_t)self->rank * puts.share + puts.pieces[i].to, i % 2 ? -1 : 1);
    for (int peer = 0; peer < self->size; peer++)
        expect_ok(window_wait(&puts.window, peer, 1, ODD_PIECES / 2 + 1));
    odd_puts_finish(&puts);
}

/* ---- Contents ---- */

static void a_new_window_is_zeroed_although_an_old_one_was_used(job_rank *self)
{
    note("zeroed windows");
    buffer source = pattern_buffer(self, 100003, 1);
    for (int turn = 0; turn < 2; turn++) {
        rank_window w = window_open(self, source.bytes, 1);
        expect_equal((uintptr_t)w.base % (4 * KiB), 0);
        expect_window_zero(&w, 0, w.bytes);
        expect_signal_stands_at(&w, 0, 0);
        window_put(&w, source.data, source.bytes, rank_after(self), 0, 0);
        expect_ok(window_wait(&w, rank_before(self), 0, 2));
        expect_window_pattern(&w, 0, w.bytes, 1);
        window_close(&w);
        rank_meet(self);
    }
    buffer_free(&source);
}

/* Rank 0's has no bytes at all. */
static void windows_may_differ_in_size(job_rank *self)
{
    note("windows of different sizes");
    int peer = rank_after(self);
    size_t peers_bytes = 4099 * (size_t)peer;
    rank_window w = window_open(self, 4099 * (size_t)self->rank, 1);
    buffer source = pattern_buffer(self, peers_bytes + 1, (uint64_t)peer);
    expect_status(belay_put(w.handle, source.data, peers_bytes + 1, peer, 0, 0, &self->opts, NULL),
                  BELAY_ERR_INVALID);
    window_put(&w, source.data, peers_bytes, peer, 0, 0);
    expect_ok(window_wait(&w, rank_before(self), 0, 1));
    expect_window_pattern(&w, 0, w.bytes, (uint64_t)self->rank);
    window_close(&w);
    buffer_free(&source);
}

static void a_signal_covers_puts_into_other_windows(job_rank *self)
{
    note("a signal across windows");
    rank_window data = window_open(self, 4 * MiB, 0);
    rank_window flags = window_open(self, 0, 1);
    buffer source = pattern_buffer(self, data.bytes, 3);
    unsigned char *expected = pattern_image(data.bytes, 3);
    rank_meet(self);
    window_put(&data, source.data, source.bytes, rank_after(self), 0, -1);
    window_signal(&flags, rank_after(self), 0);
    expect_ok(window_wait(&flags, rank_before(self), 0, 1));
    expect_window_holds(&data, 0, expected, data.bytes);
    window_close(&data);
    window_close(&flags);
    buffer_free(&source);
    free(expected);
}

static void a_source_is_free_once_its_put_has_ended(job_rank *self)
{
    note("a reused source");
    rank_window w = window_open(self, 3 * MiB, 1);
    buffer large = pattern_buffer(self, 2 * MiB, 4);
    buffer small = pattern_buffer(self, 100, 5);
    expect_ok(window_put(&w, large.data, large.bytes, rank_after(self), 0, -1));
    buffer_fill(&large, 0);
    expect_ok(window_put(&w, small.data, small.bytes, rank_after(self), large.bytes, 0));
    buffer_fill(&small, 0);
    expect_ok(window_wait(&w, rank_before(self), 0, 1));
    expect_window_pattern(&w, 0, large.bytes, 4);
    expect_window_pattern(&w, large.bytes, small.bytes, 5);
    window_close(&w);
    buffer_free(&large);
    buffer_free(&small);
}

/* ---- Counters ---- */

static void each_sender_and_index_has_its_own_counter(job_rank *self)
{
    note("counters");
    const int last = BELAY_MAX_SIGNALS - 1;
    rank_window w = window_open(self, 64, BELAY_MAX_SIGNALS);
    for (int peer = 0; peer < self->size; peer++) {
        window_signal(&w, peer, 0);
        for (int i = 0; i < self->rank + 2; i++)
            window_signal(&w, peer, last);
    }
    expect_signal_stands_at(&w, last, (uint64_t)rank_before(self) + 2);
    expect_signal_stands_at(&w, 0, 1);
    expect_window_zero(&w, 0, w.bytes);
    window_close(&w);
}

static void waits_for_the_next_signals_add_up(job_rank *self)
{
    note("the next signals");
    rank_window w = window_open(self, 0, 1);
    const uint64_t counts[] = {2, 2, 2, 0};
    belay_token waits[4] = {0};
    for (int i = 0; i < 4 && self->rank == 0; i++)
        expect_posted(belay_wait_next_signals(w.handle, 1, 0, counts[i], &self->opts, &waits[i]));
    for (int i = 0; i < 5 && self->rank == 1; i++)
        expect_ok(window_signal(&w, 0, 0));
    if (self->rank == 0) {
        expect_ok(waits[0]);
        expect_ok(waits[1]);
        expect_pending(waits[2], 20);
        expect_pending(waits[3], 1);
    }
    rank_meet(self);
    if (self->rank < 2)
        expect_ok(self->rank == 0 ? waits[3] : window_signal(&w, 0, 0));
    window_close(&w);
}

/* ---- Beside other operations ---- */

static void a_group_may_wait_before_it_puts(job_rank *self, bool has_collectives)
{
    note("a group %s collectives", has_collectives ? "with" : "without");
    const size_t share = 70001;
    rank_window w = window_open(self, share * (size_t)self->size, 1);
    buffer source = pattern_buffer(self, share, (uint64_t)self->rank);
    trial sums[] = {trial_sum(self, 1000, 1), trial_sum(self, 100003, 2)};
    belay_token group = 0;

    expect_status(belay_group_begin(), BELAY_OK);
    for (int peer = 0; peer < self->size; peer++)
        window_wait(&w, peer, 0, 1);
    if (has_collectives)
        expect_posted(trial_post(&sums[0], self->comm, &self->opts));
    for (int peer = 0; peer < self->size; peer++)
        window_put(&w, source.data, share, peer, share * (size_t)self->rank, 0);
    if (has_collectives)
        expect_posted(trial_post(&sums[1], self->comm, &self->opts));
    expect_posted(belay_group_end(NULL, &group));
    expect_ok(group);

    for (int peer = 0; peer < self->size; peer++)
        expect_window_pattern(&w, share * (size_t)peer, share, (uint64_t)peer);
    for (int i = 0; i < 2; i++)
        (has_collectives ? trial_finish : trial_free)(&sums[i]);
    window_close(&w);
    buffer_free(&source);
}

static void a_pending_wait_blocks_nothing_else(job_rank *self)
{
    note("a pending wait");
    rank_window w = window_open(self, 0, 1);
    belay_opts aside = self->opts;
    belay_token wait = 0;
    if (self->on_gpu)
        aside.stream = device_new_stream();
    expect_posted(belay_wait_signal(w.handle, rank_before(self), 0, 1, &aside, &wait));
    expect_allreduce(self, 1000, 1);
    expect_pending(wait, 0);
    rank_meet(self);
    expect_ok(window_signal(&w, rank_after(self), 0));
    expect_ok(wait);
    window_close(&w);
}

void puts_and_signals_are_exact(job_rank *self)
{
    odd_puts_are_exact(self);
    a_new_window_is_zeroed_although_an_old_one_was_used(self);
    windows_may_differ_in_size(self);
    a_signal_covers_puts_into_other_windows(self);
    a_source_is_free_once_its_put_has_ended(self);
    each_sender_and_index_has_its_own_counter(self);
    waits_for_the_next_signals_add_up(self);
    a_group_may_wait_before_it_puts(self, false);
    a_group_may_wait_before_it_puts(self, true);
    a_pending_wait_blocks_nothing_else(self);
    expect_healthy(self);
}

/* ---- Signal before data ---- */

static uint64_t seed_of(int round, int sender)
{
    return (uint64_t)round * JOB_RANKS_MAX + (uint64_t)sender;
}

/* Rounds take the window's halves in turn. A peer cannot be two rounds ahead, since it needs this
 * rank's signal for the one between. */
void no_signal_is_ahead_of_its_data(job_rank *self, size_t bytes, int rounds)
{
    size_t half = bytes * (size_t)self->size;
    rank_window w = window_open(self, 2 * half, 1);
    buffer source = buffer_new(self->on_gpu, bytes, 0);
    for (int round = 0; round < rounds; round++) {
        note("round %d of an all-to-all of %zu bytes", round, bytes);
        size_t start = (size_t)round % 2 * half;
        belay_token puts[JOB_RANKS_MAX];
        unsigned char *expected[JOB_RANKS_MAX];
        int size = self->size;
        pattern_write(&source, seed_of(round, self->rank));
        for (int peer = 0; peer < size; peer++)
            expected[peer] = pattern_image(bytes, seed_of(round, peer));
        for (int peer = 0; peer < size; peer++)
            puts[peer] =
                window_put(&w, source.data, bytes, peer, start + bytes * (size_t)self->rank, 0);
        for (int peer = 0; peer < size; peer++) {
            expect_ok(window_wait(&w, peer, 0, (uint64_t)round + 1));
            expect_window_holds(&w, start + bytes * (size_t)peer, expected[peer], bytes);
        }
        for (int peer = 0; peer < size; peer++) {
            expect_ok(puts[peer]);
            free(expected[peer]);
        }
    }
    window_close(&w);
    buffer_free(&source);
}
