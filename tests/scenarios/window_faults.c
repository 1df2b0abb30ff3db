/* Windows when a rank is late, leaves, disagrees, aborts or dies. */
#include <stdio.h>

#include "scenarios/cycles.h"
#include "scenarios/windows.h"

/* ---- Leaving ---- */

/* The successor is likely to get the old window's place, and must get none of its puts. */
void a_window_may_go_while_peers_put(job_rank *self)
{
    note("a destroy under puts");
    rank_window old = window_open(self, MiB, 1);
    buffer source = pattern_buffer(self, MiB, 1);
    if (self->rank == 0) {
        expect_ok(window_wait(&old, 1, 0, 1));
        window_close(&old);
    } else {
        for (int i = 0; i < 8; i++)
            window_put(&old, source.data, MiB, 0, 0, 0);
    }

    rank_window successor = window_open(self, MiB, 1);
    if (self->rank != 0) {
        expect_ok(window_put(&old, source.data, MiB, 0, 0, 0));
        window_close(&old);
    }
    expect_signal_stands_at(&successor, 0, 0);
    expect_window_zero(&successor, 0, MiB);
    window_close(&successor);
    buffer_free(&source);
    expect_healthy(self);
}

static void destroy_lets_a_posted_wait_finish(job_rank *self)
{
    note("a destroy behind a wait");
    rank_window w = window_open(self, 0, 1);
    belay_token wait = 0;
    belay_token destroy = 0;
    if (self->rank == 0) {
        wait = window_wait(&w, 1, 0, 1);
        expect_posted(belay_window_destroy(w.handle, NULL, &destroy));
        expect_pending(destroy, 20);
    }
    rank_meet(self);
    if (self->rank == 0) {
        expect_ok(destroy);
        expect_status(belay_test(wait), BELAY_OK);
    } else {
        expect_ok(window_signal(&w, 0, 0));
        window_close(&w);
    }
}

static void a_sender_that_leaves_harms_no_slow_receiver(job_rank *self)
{
    note("a sender that leaves");
    rank_window w = window_open(self, 2 * MiB, 1);
    buffer source = pattern_buffer(self, w.bytes, 2);
    rank_meet(self);
    if (self->rank == 1) {
        window_put(&w, source.data, source.bytes, 0, 0, 0);
        rank_destroy(self);
        expect_status(belay_put(w.handle, NULL, 0, 0, 0, 0, &self->opts, NULL), BELAY_ERR_STALE);
        expect(!belay_window_base(w.handle));
    }
    rank_meet(self);
    if (self->rank == 0) {
        expect_ok(window_wait(&w, 1, 0, 1));
        expect_window_pattern(&w, 0, w.bytes, 2);
        expect_healthy(self);
    }
    buffer_free(&source);
}

static void a_wait_for_a_rank_that_has_left_fails(job_rank *self)
{
    note("a wait for a rank that leaves");
    rank_window w = window_open(self, 0, 1);
    belay_token wait = self->rank == 0 ? window_wait(&w, 1, 0, 1) : 0;
    rank_meet(self);
    if (self->rank == 1)
        rank_destroy(self);
    if (self->rank == 0) {
        expect_ends(wait, BELAY_ERR_PEER_DEAD);
        expect_failure(self, BELAY_ERR_PEER_DEAD, 1);
    }
}

/* ---- Failures ---- */

void expect_timeout_message(const belay_failure *failure, int sender, int signal, int count,
                            int wanted)
{
    const struct {
        const char *word;
        int number;
    } parts[] = {{"rank", sender}, {"signal", signal}, {"stands at", count}, {"", wanted}};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        char text[32];
        snprintf(text, sizeof text, "%s %d", parts[i].word, parts[i].number);
        expect_contains(failure->message, text);
    }
}

static void a_timeout_says_whose_signal_stands_where(job_rank *self)
{
    note("a wait that times out");
    rank_window w = window_open(self, 0, 6);
    for (int i = 0; i < 3 && self->rank == 1; i++)
        window_signal(&w, 0, 5);
    if (self->rank == 0) {
        belay_opts hurried = rank_opts_within(self, 200);
        belay_token wait = 0;
        expect_ok(window_wait(&w, 1, 5, 3));
        int64_t start = now_ms();
        expect_posted(belay_wait_signal(w.handle, 1, 5, 77, &hurried, &wait));
        expect_ends(wait, BELAY_ERR_TIMEOUT);
        expect_took(start, 200);
    }
    expect_timeout_message(expect_failure(self, BELAY_ERR_TIMEOUT, 1), 1, 5, 3, 77);
}

static void expect_failed_create(job_rank *self, int signals)
{
    belay_window *failed = NULL;
    belay_token create = 0;
    belay_window_create(self->comm, 100, signals, &failed, &self->opts, &create);
    expect_ends(create, BELAY_ERR_MISMATCH);
    expect(!belay_window_base(failed));
}

static void different_numbers_of_signals_are_a_mismatch(job_rank *self)
{
    note("creates that differ");
    expect_failed_create(self, self->rank == 1 ? 3 : 2);
    expect_contains(expect_failure(self, BELAY_ERR_MISMATCH, ANY_RANK)->message, "signals");
}

static void a_create_against_another_collective_is_a_mismatch(job_rank *self)
{
    note("a create against a barrier");
    belay_token barrier = 0;
    if (self->rank == 1) {
        belay_barrier(self->comm, NULL, &barrier);
        expect_ends(barrier, BELAY_ERR_MISMATCH);
    } else {
        expect_failed_create(self, 1);
    }
    const belay_failure *failure = expect_failure(self, BELAY_ERR_MISMATCH, ANY_RANK);
    expect_contains(failure->message, "barrier");
    expect_contains(failure->message, "window_create #0 (on the host)");
}

/* Both ride on an allgather. */
static void a_create_against_a_split_is_a_mismatch(job_rank *self)
{
    note("a create against a split");
    belay_token split = 0;
    if (self->rank == 1) {
        belay_comm *none = NULL;
        belay_comm_split(self->comm, -1, 0, NULL, &none, NULL, &split);
        expect_ends(split, BELAY_ERR_MISMATCH);
    } else {
        expect_failed_create(self, 1);
    }
    const belay_failure *failure = expect_failure(self, BELAY_ERR_MISMATCH, ANY_RANK);
    expect_contains(failure->message, "split #0");
    expect_contains(failure->message, "window_create #0");
}

static void an_abort_ends_a_create_that_waits_for_a_rank(job_rank *self)
{
    note("an abort during create");
    belay_window *unmade = NULL;
    belay_token create = 0;
    if (self->rank == 0) {
        expect_posted(belay_window_create(self->comm, MiB, 1, &unmade, &self->opts, &create));
        expect_abort(self->comm);
        expect_ends(create, BELAY_ERR_ABORTED);
        expect(!belay_window_base(unmade));
    }
    expect_failure(self, BELAY_ERR_ABORTED, 0);
}

/* The last rank brings the failure about, while the others have puts to it and a wait posted. */
static void waits_and_puts_end_with(job_rank *self, belay_status cause)
{
    int last = self->size - 1;
    rank_window w = window_open(self, 2 * MiB, 2);
    buffer source = pattern_buffer(self, MiB, 7);
    window_put(&w, source.data, MiB, rank_after(self), 0, 0);
    expect_ok(window_wait(&w, rank_before(self), 0, 1));
    rank_meet(self);

    belay_token tokens[9] = {0};
    for (int i = 0; i < 9 && self->rank != last; i++)
        tokens[i] =
            i < 8 ? window_put(&w, source.data, MiB, last, MiB, -1) : window_wait(&w, last, 1, 1);
    rank_meet(self);
    if (self->rank == last && cause == BELAY_ERR_PEER_DEAD)
        job_kill(self->job, last);
    if (self->rank == last)
        expect_abort(self->comm);

    expect_failure(self, cause, last);
    for (int i = 0; i < 9 && self->rank != last; i++) {
        belay_status status = belay_wait(tokens[i], PATIENCE_MS);
        expect(status == cause || (i < 8 && status == BELAY_OK));
    }
    expect_stream_drains(self);
    expect_status(belay_put(w.handle, source.data, 8, 0, 0, 0, &self->opts, NULL), cause);
    expect_status(belay_wait_signal(w.handle, 0, 0, 0, &self->opts, NULL), cause);
    expect_abort(self->comm);
    expect(belay_window_base(w.handle) == w.base);
    expect_window_pattern(&w, 0, MiB, 7);
    window_close(&w);
    buffer_free(&source);
}

static void an_abort_ends_waits_and_puts(job_rank *self)
{
    note("an abort");
    waits_and_puts_end_with(self, BELAY_ERR_ABORTED);
}

void a_death_ends_waits_and_puts(job_rank *self)
{
    note("a death");
    waits_and_puts_end_with(self, BELAY_ERR_PEER_DEAD);
}

void windows_fail_with_their_cause(job_rank *self)
{
    static void (*const stories[])(job_rank *) = {
        a_sender_that_leaves_harms_no_slow_receiver,
        a_wait_for_a_rank_that_has_left_fails,
        a_timeout_says_whose_signal_stands_where,
        different_numbers_of_signals_are_a_mismatch,
        a_create_against_another_collective_is_a_mismatch,
        a_create_against_a_split_is_a_mismatch,
        an_abort_ends_a_create_that_waits_for_a_rank,
        an_abort_ends_waits_and_puts,
    };
    destroy_lets_a_posted_wait_finish(self);
    for (size_t i = 0; i < sizeof stories / sizeof *stories; i++) {
        rank_renew(self);
        stories[i](self);
        expect_stream_drains(self);
    }
}

/* ---- Cycles ---- */

static void cycle_a_window(job_rank *self)
{
    no_signal_is_ahead_of_its_data(self, 4 * KiB, 1);
    rank_meet(self);
}

static void cycle_a_communicator_with_a_window(job_rank *self)
{
    rank_create(self);
    window_open(self, self->on_gpu ? 16 * MiB : 64 * KiB, 1);
    rank_meet(self);
    if (self->rank == 0)
        expect_abort(self->comm);
    rank_destroy(self);
}

void windows_leave_nothing_behind(job_rank *self, int cycles)
{
    holdings_stay_flat(self, cycle_a_window, cycles);
    rank_meet(self);
    rank_destroy(self);
    holdings_stay_flat(self, cycle_a_communicator_with_a_window, cycles / 20 + 2);
    rank_renew(self);
}
