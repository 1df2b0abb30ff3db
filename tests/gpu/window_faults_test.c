/* A user's kernel waits, or sits on a full proxy ring, and something goes wrong: it leaves with the
 * cause, and the stream goes on. */
#include <limits.h>
#include <stdio.h>

#include "gpu/window_paths.h"
#include "scenarios/strikes.h"
#include "scenarios/windows.h"

#define BYTES (256 * KiB)

typedef struct stuck_kernel {
    rank_window window;
    buffer source;
    script script;
} stuck_kernel;

static team_kind next_team(void)
{
    static int launches;
    return (team_kind)(launches++ % TEAM_KINDS);
}

static stuck_kernel prepare(job_rank *self)
{
    stuck_kernel k = {window_open(self, BYTES, 2), pattern_buffer(self, BYTES, 1), script_new()};
    rank_meet(self);
    return k;
}

/* The kernel makes the first call towards the last rank, and then one of each kind. */
static void launch(stuck_kernel *k, step first, belay_device_window handle)
{
    const job_rank *self = k->window.self;
    step any = {.source = k->source.data, .bytes = BYTES, .peer = self->size - 1, .at_least = 1};
    first.source = any.source;
    first.peer = any.peer;
    script_add(&k->script, first);
    for (any.call = CALL_PUT; any.call <= CALL_CHECK; any.call++)
        script_add(&k->script, any);
    team_kind team = next_team();
    note("call %d by team %d", first.call, team);
    script_launch(&k->script, self, team, handle);
    expect_eventually(k->script.steps[0].begun);
}

static const step endless_wait = {.call = CALL_WAIT, .signal = 1, .at_least = 77};
static const step endless_puts = {.call = CALL_PUT_SIGNAL, .bytes = BYTES, .repeats = INT_MAX - 1};
static const step endless_checks = {.call = CALL_CHECK, .repeats = INT_MAX - 1};
static const step lone_barrier = {.call = CALL_BARRIER, .signal = 1};

static bool stands_still(const step *s)
{
    int before = s->begun;
    sleep_ms(150);
    return s->begun == before;
}

static void expect_it_leaves(stuck_kernel *k, belay_status cause)
{
    job_rank *self = k->window.self;
    expect_cuda(cudaMemsetAsync(k->source.data, 7, BYTES, self->opts.stream));
    expect_script_fails(&k->script, self, k->script.steps[0].call == CALL_HOLD, cause);
    /* What promises that a stream's output is right as long as there is no failure. */
    expect(!k->script.count || cause == BELAY_ERR_STALE || belay_comm_failure(self->comm));
    expect(buffer_is_filled(&k->source, 7));
    buffer_free(&k->source);
}

/* ---- Abort, deadline and destroy ---- */

static void abort_during(job_rank *self, step first, int aborter)
{
    stuck_kernel k = prepare(self);
    if (self->rank == 0)
        launch(&k, first, handle_of(&k.window, BELAY_FOREVER));
    rank_meet(self);
    if (self->rank == aborter)
        expect_abort(self->comm);
    expect_it_leaves(&k, BELAY_ERR_ABORTED);
    rank_renew(self);
}

static void a_deadline_passes(job_rank *self)
{
    stuck_kernel k = prepare(self);
    for (int i = 0; i < 3 && self->rank == 1; i++)
        expect_ok(window_signal(&k.window, 0, 1));
    int64_t start = now_ms();
    if (self->rank == 0) {
        expect_ok(window_wait(&k.window, 1, 1, 3));
        launch(&k, endless_wait, handle_of(&k.window, 100));
    }
    expect_timeout_message(expect_failure(self, BELAY_ERR_TIMEOUT, 1), 1, 1, 3, 77);
    expect_it_leaves(&k, BELAY_ERR_TIMEOUT);
    if (self->rank == 0)
        expect_took(start, 100);
    rank_renew(self);
}

static void abort_and_time_out(job_rank *self)
{
    abort_during(self, endless_wait, 0);
    abort_during(self, endless_wait, 1);
    abort_during(self, lone_barrier, 1);
    abort_during(self, endless_puts, 0);
    abort_during(self, endless_checks, 1);
    a_deadline_passes(self);
}

TEST_WITHIN(a_kernel_leaves_on_abort_and_at_its_deadline, 40)
{
    run_on_paths(2, PATHS_ALL, abort_and_time_out);
}

static void destroy_either(const rank_window *w, bool is_whole_communicator)
{
    if (is_whole_communicator)
        rank_destroy(w->self);
    else
        window_close(w);
}

/* Rank 1 destroys its own only afterwards, so that its departure is not the cause. */
static void destroy_during(job_rank *self, step first, bool is_whole_communicator)
{
    stuck_kernel k = prepare(self);
    if (self->rank == 0) {
        launch(&k, first, handle_of(&k.window, BELAY_FOREVER));
        destroy_either(&k.window, is_whole_communicator);
    }
    expect_it_leaves(&k, BELAY_ERR_STALE);
    if (!is_whole_communicator)
        expect_healthy(self);
    rank_renew(self);
}

/* The handle is used when both ranks have let go of the memory, and a new window is in its place.
 */
static void use_a_handle_late(job_rank *self, bool is_whole_communicator, bool is_aborted)
{
    stuck_kernel k = prepare(self);
    belay_device_window old = handle_of(&k.window, BELAY_FOREVER);
    if (is_aborted)
        expect_abort(self->comm);
    destroy_either(&k.window, is_whole_communicator);
    if (is_whole_communicator)
        rank_renew(self);
    rank_window successor = window_open(self, BYTES, 2);
    launch(&k, (step){.call = CALL_PUT_SIGNAL, .bytes = BYTES}, old);
    expect_it_leaves(&k, BELAY_ERR_STALE);
    rank_meet(self);
    expect_signal_stands_at(&successor, 0, 0);
    expect_window_zero(&successor, 0, BYTES);
    window_close(&successor);
    expect_healthy(self);
}

/* The kernel runs all along, but is in no call when its window goes. */
static void hold_a_handle_across(job_rank *self, belay_status end, bool is_whole_communicator)
{
    stuck_kernel k = prepare(self);
    if (self->rank == 0) {
        launch(&k, (step){.call = CALL_HOLD}, handle_of(&k.window, BELAY_FOREVER));
        if (end == BELAY_ERR_ABORTED)
            expect_abort(self->comm);
        else
            destroy_either(&k.window, is_whole_communicator);
        k.script.steps[0].at_least = 1;
    }
    expect_it_leaves(&k, end);
    rank_meet(self);
    if (self->rank == 1)
        expect_window_zero(&k.window, 0, BYTES);
    rank_renew(self);
}

static void hold_handles(job_rank *self)
{
    destroy_during(self, endless_wait, false);
    destroy_during(self, endless_puts, false);
    destroy_during(self, endless_wait, true);
    destroy_during(self, endless_puts, true);
    hold_a_handle_across(self, BELAY_ERR_ABORTED, true);
    hold_a_handle_across(self, BELAY_ERR_STALE, false);
    hold_a_handle_across(self, BELAY_ERR_STALE, true);
    use_a_handle_late(self, false, false);
    use_a_handle_late(self, true, false);
    use_a_handle_late(self, true, true);
}

TEST_WITHIN(a_handle_outlives_abort_and_destroy, 40)
{
    run_on_paths(2, PATHS_ALL, hold_handles);
}

/* ---- A full ring ---- */

/* Behind a stopped peer. Rank 0 only; the peer is left stopped. */
static void fill_the_ring(stuck_kernel *k, int64_t timeout_ms)
{
    job_rank *self = k->window.self;
    job_stop(self->job, self->size - 1);
    launch(k, endless_puts, handle_of(&k->window, timeout_ms));
    expect_eventually(stands_still(&k->script.steps[0]));
}

static void sit_on_a_full_ring(job_rank *self, belay_status cause)
{
    stuck_kernel k = prepare(self);
    if (self->rank == 0) {
        fill_the_ring(&k, cause == BELAY_ERR_TIMEOUT ? 300 : BELAY_FOREVER);
        if (cause == BELAY_ERR_ABORTED)
            expect_abort(self->comm);
        expect_it_leaves(&k, cause);
        job_resume(self->job, 1);
    }
    expect_failure(self, cause, ANY_RANK);
    if (self->rank != 0)
        buffer_free(&k.source);
    rank_renew(self);
}

static void flush_to_a_stopped_peer(job_rank *self)
{
    stuck_kernel k = prepare(self);
    if (self->rank == 0) {
        job_stop(self->job, 1);
        script_add(&k.script,
                   (step){.call = CALL_PUT, .source = k.source.data, .bytes = 100, .peer = 1});
        const step *flush = script_add(&k.script, (step){.call = CALL_FLUSH});
        script_launch(&k.script, self, next_team(), handle_of(&k.window, 0));
        expect_eventually(flush->begun);
        sleep_ms(50);
        expect_status(flush->status, BELAY_IN_PROGRESS);
        job_resume(self->job, 1);
        expect_script_ok(&k.script, self);
    }
    rank_meet(self);
    if (self->rank == 1)
        expect_window_pattern(&k.window, 0, 100, 1);
    buffer_free(&k.source);
}

static void block_the_proxy(job_rank *self)
{
    sit_on_a_full_ring(self, BELAY_ERR_ABORTED);
    sit_on_a_full_ring(self, BELAY_ERR_TIMEOUT);
    flush_to_a_stopped_peer(self);
}

TEST_WITHIN(a_full_ring_is_a_wait_like_any_other, 30)
{
    run_on_paths(2, PATHS_PROXY, block_the_proxy);
}

/* ---- Deaths. The survivors of each go on as a smaller job ---- */

static void lose_the_last_rank(job_rank *self)
{
    char size[16];
    snprintf(size, sizeof size, "%d", --self->size);
    rank_set(self, "size", size);
}

static void kill_during(job_rank *self, step first, bool fills_the_ring)
{
    int last = self->size - 1;
    stuck_kernel k = prepare(self);
    if (self->rank == last)
        for (;;)
            sleep_ms(100);
    if (self->rank == 0) {
        if (fills_the_ring)
            fill_the_ring(&k, BELAY_FOREVER);
        else
            launch(&k, first, handle_of(&k.window, BELAY_FOREVER));
        job_kill(self->job, last);
    }
    expect_failure(self, BELAY_ERR_PEER_DEAD, last);
    expect_it_leaves(&k, BELAY_ERR_PEER_DEAD);
    lose_the_last_rank(self);
}

static void kill_during_a_wait(job_rank *self)
{
    kill_during(self, endless_wait, false);
}

static void kill_during_puts(job_rank *self)
{
    kill_during(self, endless_puts, false);
}

static void kill_behind_a_full_ring(job_rank *self)
{
    kill_during(self, endless_puts, true);
}

static void kill_under_a_stream(job_rank *self)
{
    a_death_ends_waits_and_puts(self);
    lose_the_last_rank(self);
}

TEST_WITHIN(a_waiting_kernel_leaves_when_its_peer_is_killed, 30)
{
    run_on_paths(6, PATHS_ALL, kill_during_a_wait);
}

TEST_WITHIN(a_putting_kernel_leaves_when_its_peer_is_killed, 30)
{
    run_on_paths(2, PATH_KERNEL, kill_during_puts);
    run_on_paths(3, PATHS_PROXY, kill_behind_a_full_ring);
}

TEST_WITHIN(a_stream_goes_on_when_its_peer_is_killed, 30)
{
    run_on_paths(5, PATHS_MAPPED | PATH_PROXY_TCP, kill_under_a_stream);
}

/* ---- Cables ---- */

static void set_pulled(const job_rank *self, int rail, bool is_pulled)
{
    if (!cluster_drop_all((cluster *)self->arg, (cable){1, rail}, is_pulled))
        fail("%s", cluster_problem());
}

static void pull_the_last_cable_during(job_rank *self, step first)
{
    rank_renew(self);
    stuck_kernel k = prepare(self);
    if (self->rank == 0) {
        launch(&k, first, handle_of(&k.window, BELAY_FOREVER));
        set_pulled(self, 0, true);
        set_pulled(self, 1, true);
    }
    expect_failure(self, BELAY_ERR_PEER_SILENT, ANY_RANK);
    expect_it_leaves(&k, BELAY_ERR_PEER_SILENT);
    rank_meet(self);
    for (int rail = 0; rail < 2 && self->rank == 0; rail++)
        set_pulled(self, rail, false);
}

/* The puts are under way on both rails when one goes. */
static void pull_one_cable_of_two(job_rank *self)
{
    const int puts = 40;
    rank_renew(self);
    stuck_kernel k = prepare(self);
    step *first = script_add(&k.script, self->rank ? endless_wait : endless_puts);
    first->source = k.source.data;
    first->peer = !self->rank;
    first->signal = 0;
    first->at_least = puts;
    first->repeats = self->rank ? 0 : puts - 1;
    script_launch(&k.script, self, TEAM_BLOCK, handle_of(&k.window, 0));
    expect_eventually(first->begun);
    if (self->rank == 0)
        set_pulled(self, 0, true);
    expect_script_ok(&k.script, self);
    if (self->rank == 1)
        expect_window_pattern(&k.window, 0, BYTES, 1);
    expect_healthy(self);
    buffer_free(&k.source);
}

static void pull_cables(job_rank *self)
{
    expect_cuda(window_kernels_load());
    script_new();
    pull_the_last_cable_during(self, endless_wait);
    pull_the_last_cable_during(self, endless_puts);
    rank_set(self, "peer_timeout", "10s");
    pull_one_cable_of_two(self);
}

TEST_WITHIN(a_kernel_outlasts_a_pulled_cable_and_leaves_at_the_last, 30)
{
    run_on_two_rails((job_plan){.hosts = "ab",
                                .on_gpu = true,
                                .options = "peer_timeout=1s log=off",
                                .creates_itself = true,
                                .run = pull_cables});
}
