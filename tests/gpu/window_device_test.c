/* The calls of belay_device.cuh, by a thread, a warp and a block. */
#include "gpu/window_paths.h"
#include "scenarios/windows.h"

static void kernels_put_odd_pieces(job_rank *self, team_kind team)
{
    note("odd puts by team %d", team);
    odd_puts puts = odd_puts_open(self);
    belay_device_window handle = handle_of(&puts.window, 0);
    expect(handle.base == puts.window.base && handle.bytes == puts.window.bytes);
    expect(handle.rank == self->rank && handle.size == self->size && handle.signals == 2);

    script s = script_new();
    for (int peer = 0; peer < self->size; peer++) {
        for (const piece *p = puts.pieces; p < puts.pieces + ODD_PIECES; p++)
            script_add(&s, (step){.call = (p - puts.pieces) % 2 ? CALL_PUT_SIGNAL : CALL_PUT,
                                  .source = (char *)puts.source.data + p->from,
                                  .bytes = p->bytes,
                                  .peer = peer,
                                  .offset = (size_t)self->rank * puts.share + p->to});
        script_add(&s, (step){.call = CALL_SIGNAL, .peer = peer});
    }
    for (int peer = 0; peer < self->size; peer++)
        script_add(&s, (step){.call = CALL_WAIT, .peer = peer, .at_least = ODD_PIECES / 2 + 1});
    script_add(&s, (step){.call = CALL_CHECK});
    script_launch(&s, self, team, handle);
    expect_script_ok(&s, self);
    if (team == TEAM_BLOCK)
        expect_signal_stands_at(&puts.window, 0, ODD_PIECES / 2 + 1);
    odd_puts_finish(&puts);
}

/* It is far more than the proxy's ring holds. The wait is on the stream, not in a kernel. */
static void a_grid_of_teams_puts_at_once(job_rank *self, team_kind team)
{
    note("a crowd of team %d", team);
    const uint64_t teams[] = {CROWD_THREADS, CROWD_THREADS / 32, CROWD_THREADS / 128};
    rank_window w = window_open(self, CROWD_THREADS * (size_t)12004, 1);
    buffer source = pattern_buffer(self, w.bytes, 1);
    verdict *result = verdict_new(self);
    expect_cuda(launch_crowd(team, handle_of(&w, 0), source.data, w.bytes, rank_after(self), result,
                             self->opts.stream));
    expect_ok(window_wait(&w, rank_before(self), 0, teams[team]));
    expect_window_pattern(&w, 0, w.bytes, 1);
    expect_clean(self, result);
    if (team == TEAM_THREAD)
        expect_signal_stands_at(&w, 0, teams[team]);
    window_close(&w);
    buffer_free(&source);
    expect_cuda(cudaFree(result));
}

/* The receiver hears of it from outside Belay. */
static void a_flushed_put_has_arrived(job_rank *self, team_kind team)
{
    note("a flush by team %d", team);
    rank_window w = window_open(self, team == TEAM_THREAD ? 100 * KiB : 3 * MiB, 0);
    buffer source = pattern_buffer(self, w.bytes, 2);
    script s = script_new();
    script_add(&s, (step){.call = CALL_PUT,
                          .source = source.data,
                          .bytes = w.bytes,
                          .peer = rank_after(self)});
    script_add(&s, (step){.call = CALL_FLUSH});
    script_launch(&s, self, team, handle_of(&w, 0));
    expect_script_ok(&s, self);
    rank_meet(self);
    expect_window_pattern(&w, 0, w.bytes, 2);
    window_close(&w);
    buffer_free(&source);
}

/* Each rank is late once, in a launch of its own. */
static void a_barrier_waits_for_the_last_rank_and_its_puts(job_rank *self, team_kind team)
{
    note("barriers by team %d", team);
    rank_window w = window_open(self, 20 * KiB, 2);
    buffer source = buffer_new(true, w.bytes, 0);
    for (int late = 0; late < self->size; late++) {
        script s = script_new();
        pattern_write(&source, (uint64_t)late);
        script_add(&s, (step){.call = CALL_PUT,
                              .source = source.data,
                              .bytes = w.bytes,
                              .peer = rank_after(self)});
        const step *barrier =
            script_add(&s, (step){.call = CALL_BARRIER, .signal = 1, .repeats = 1});
        rank_meet(self);
        if (self->rank != late) {
            script_launch(&s, self, team, handle_of(&w, 0));
            expect_eventually(barrier->begun);
            sleep_ms(10);
            expect_status(barrier->status, BELAY_IN_PROGRESS);
        }
        rank_meet(self);
        if (self->rank == late)
            script_launch(&s, self, team, handle_of(&w, 0));
        expect_script_ok(&s, self);
        expect_window_pattern(&w, 0, w.bytes, (uint64_t)late);
    }
    window_close(&w);
    buffer_free(&source);
}

static void make_every_call(job_rank *self)
{
    for (team_kind team = 0; team < TEAM_KINDS; team++) {
        kernels_put_odd_pieces(self, team);
        a_grid_of_teams_puts_at_once(self, team);
        a_flushed_put_has_arrived(self, team);
        a_barrier_waits_for_the_last_rank_and_its_puts(self, team);
    }
    expect_healthy(self);
}

TEST_WITHIN(every_call_works_for_every_team_on_each_path, 50)
{
    run_on_paths(2, PATHS_ALL, make_every_call);
}

static void put_and_meet(job_rank *self)
{
    kernels_put_odd_pieces(self, TEAM_BLOCK);
    a_barrier_waits_for_the_last_rank_and_its_puts(self, TEAM_WARP);
}

TEST_WITHIN(one_kernel_reaches_peers_on_this_host_and_on_another, 30)
{
    run_on_paths(3, PATH_KERNEL | PATH_PROXY_TCP, put_and_meet);
}

/* ---- Bad calls ---- */

#define BYTES ((size_t)1000)

static const struct bad_call {
    step step;
    const char *cause;
} bad_calls[] = {
    {{.call = CALL_PUT_SIGNAL, .peer = 1, .bytes = BYTES + 1}, "1001"},
    {{.call = CALL_PUT, .peer = 1, .bytes = 16, .offset = SIZE_MAX - 7}, "outside"},
    {{.call = CALL_PUT, .peer = 0, .bytes = 2, .offset = 2 * BYTES - 1}, "1999"},
    {{.call = CALL_PUT_SIGNAL, .peer = 2, .bytes = 8}, "peer"},
    {{.call = CALL_SIGNAL, .peer = -1}, "peer"},
    {{.call = CALL_PUT_SIGNAL, .peer = 1, .bytes = 8, .signal = 2}, "signal"},
    {{.call = CALL_WAIT, .peer = 1, .signal = -1}, "signal"},
    {{.call = CALL_WAIT, .peer = 2}, "peer"},
    {{.call = CALL_BARRIER, .signal = 2}, "signal"},
};

/* Rank 0's own window is the larger, so that it is no measure of the peer's. */
static void make_bad_calls(job_rank *self)
{
    static size_t paths_done;
    buffer source = pattern_buffer(self, 2 * BYTES, 1);
    for (size_t i = 0; i < sizeof bad_calls / sizeof *bad_calls; i++) {
        if (i)
            rank_renew(self);
        note("bad call %zu", i);
        rank_window w = window_open(self, self->rank ? BYTES : 2 * BYTES, 2);
        rank_meet(self);
        if (self->rank == 0) {
            script s = script_new();
            script_add(&s, bad_calls[i].step)->source = source.data;
            script_launch(&s, self, (team_kind)((i + paths_done) % TEAM_KINDS), handle_of(&w, 0));
            expect_script_fails(&s, self, 0, BELAY_ERR_INVALID);
        }
        expect_contains(expect_failure(self, BELAY_ERR_DEVICE, 0)->message, bad_calls[i].cause);
        expect_window_zero(&w, 0, w.bytes);
    }
    paths_done++;
    buffer_free(&source);
}

TEST_WITHIN(a_bad_call_writes_nothing_and_fails_the_communicator, 30)
{
    run_on_paths(2, PATH_KERNEL | PATH_COPY | PATH_PROXY_TCP, make_bad_calls);
}
