#include "comm/teardown.h"

#include <stdlib.h>

#include "comm/attempt.h"
#include "progress/callbacks.h"
#include "util/thread.h"

#define POLL_MIN (100 * MICROSECOND)
#define POLL_MAX (10 * MILLISECOND)
/* How long a peer gets to read the goodbye or the failure. */
#define FAREWELL_PATIENCE (500 * MILLISECOND)
/* After the halt, the token waits this long for slow clean-up and for running callbacks. */
#define TOKEN_PATIENCE (2 * SECOND)
/* After the deadline has halted the work, it has this long to go quiet. */
#define DEADLINE_GRACE (50 * MILLISECOND)
#define EXIT_FLUSH_PATIENCE (500 * MILLISECOND)

static atomic_bool is_exiting;

/* ---- Stages ----
 * Each is polled until it gives true. One that gives `stage_done` to a part starts only once. */

static bool is_halted(const assembly *parts)
{
    return abort_is_halted(&parts->comm->scope);
}

static bool first_time(assembly *parts)
{
    bool has_started = parts->teardown.has_started_stage;
    parts->teardown.has_started_stage = true;
    return !has_started;
}

static void give_up_building(assembly *parts)
{
    attempt_fail(parts->comm, BELAY_ERR_ABORTED, parts->comm->rank, "%s %s before create had ended",
                 comm_describe(parts->comm).text,
                 atomic_load(&is_exiting) ? "exited" : "destroyed the communicator");
}

static bool finish_posted_work(assembly *parts)
{
    if (!recovery_drain(parts, atomic_load(&is_exiting) || clock_now() >= parts->teardown.deadline))
        return false;
    if (is_halted(parts))
        return true;
    if (atomic_load(&parts->request)) {
        give_up_building(parts);
        return true;
    }
    return atomic_load(&is_exiting) ||
           (atomic_load(&parts->comm->users) == 0 && ledger_is_empty(parts->ledger));
}

/* An operation ends OK when this rank has its output, while a slower peer may still need its data.
 */
static bool flush(assembly *parts)
{
    nanos patience = atomic_load(&is_exiting) ? EXIT_FLUSH_PATIENCE : parts->settings.peer_timeout;
    if (is_halted(parts) || clock_now() - parts->teardown.stage_since > patience)
        return true;
    if (parts->gpu && ledger_is_empty(parts->ledger) && !gpu_is_flushed(parts->gpu))
        return false;
    windows_close_all(parts->windows);
    if (!windows_are_flushed(parts->windows))
        return false;
    if (first_time(parts))
        links_flush(parts->links);
    return links_are_flushed(parts->links);
}

static nanos farewell_patience(const assembly *parts)
{
    return parts->teardown.is_clearing ? 0 : FAREWELL_PATIENCE;
}

static bool say_goodbye(assembly *parts)
{
    if (!first_time(parts))
        return false;
    abort_close(&parts->comm->scope);
    parts->teardown.halted_at = clock_now();
    evtimer_del(&parts->building.retry);
    recovery_leave(parts);
    if (parts->watchdog)
        watchdog_stop(parts->watchdog, farewell_patience(parts), &parts->teardown.stage_done);
    return !parts->watchdog;
}

static bool close_rendezvous(assembly *parts)
{
    if (parts->meeting && first_time(parts))
        rendezvous_close(parts->meeting, farewell_patience(parts), &parts->teardown.stage_done);
    return !parts->meeting;
}

/* At exit nothing is freed: other threads still run, and CUDA may be gone. */
static bool await_quiet(assembly *parts)
{
    observer_flush(parts);
    if (!parts->teardown.is_clearing)
        atomic_store(&parts->comm->has_left, true);
    return !atomic_load(&is_exiting) && !parts->building.has_worker &&
           abort_is_quiet(&parts->comm->scope);
}

static bool stop_engine(assembly *parts)
{
    if (!first_time(parts))
        return false;
    observer_close(parts);
    recovery_close(parts);
    if (parts->neighbours)
        neighbours_close(parts->neighbours);
    if (parts->links)
        links_leave_board(parts->links);
    if (parts->board)
        switchboard_close(parts->board);
    engine_stop(&parts->comm->engine, &parts->teardown.stage_done);
    return false;
}

static void reclaim_on_worker(void *arg)
{
    assembly *parts = arg;
    abort_reclaim(&parts->comm->scope);
    observer_await_dump(parts);
    loop_call(LOOP_CONTROL, &parts->teardown.stage_done);
}

static bool reclaim(assembly *parts)
{
    if (!parts->teardown.has_started_stage && atomic_load(&parts->comm->users) == 0)
        parts->teardown.has_started_stage = thread_start("belay-reclaim", reclaim_on_worker, parts);
    return false;
}

static bool await_callbacks(assembly *parts)
{
    /* A callback that has called destroy may well be waiting for it. */
    return !parts->teardown.request ||
           listeners_try_close(&parts->comm->listeners, parts->teardown.caller);
}

static bool (*const stages[])(assembly *parts) = {
    finish_posted_work, flush,       say_goodbye, close_rendezvous,
    await_quiet,        stop_engine, reclaim,     await_callbacks,
};

/* ---- Running them ---- */

static void end_token(assembly *parts, belay_status status)
{
    belay_comm *comm = parts->comm;
    listeners_close(&comm->listeners);
    token_bell_ring(&comm->bell);
    token_bell_close(&comm->bell);
    atomic_store(&comm->state, COMM_DESTROYED);
    if (parts->teardown.request)
        request_end(parts->teardown.request, status);
    parts->teardown.request = NULL;
}

static void enforce_deadline(assembly *parts, nanos now)
{
    teardown *state = &parts->teardown;
    belay_comm *comm = parts->comm;
    if (!state->request)
        return;

    if (now >= state->deadline && !is_halted(parts)) {
        if (ledger_is_empty(parts->ledger))
            abort_close(&comm->scope);
        else
            abort_fail(&comm->scope, BELAY_ERR_ABORTED, comm->rank,
                       "rank %d gave up its posted work at the deadline of destroy", comm->rank);
    }
    nanos halted_for = state->halted_at ? now - state->halted_at : 0;
    bool is_late = now - state->deadline >= DEADLINE_GRACE;
    if ((is_late || halted_for >= TOKEN_PATIENCE) && abort_is_quiet(&comm->scope))
        end_token(parts, BELAY_OK);
    else if (is_late || halted_for >= TOKEN_PATIENCE + comm->op_timeout)
        end_token(parts, BELAY_ERR_TIMEOUT);
}

static void finish(assembly *parts)
{
    evtimer_del(&parts->teardown.poll);
    loop_cancel(LOOP_CONTROL, &parts->building.advance);
    loop_cancel(LOOP_CONTROL, &parts->halting.after);
    rendezvous_free_roster(&parts->roster);
    if (parts->teardown.is_clearing) {
        assembly_renew(parts);
        return;
    }
    atomic_store(&parts->comm->has_left, true);
    end_token(parts, BELAY_OK);
    parts->comm->assembly = NULL;
    free(parts);
    loops_release();
}

static void end_stage(teardown *state)
{
    state->stage++;
    state->has_started_stage = false;
    state->stage_since = clock_now();
}

static void run_stages(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    assembly *parts = arg;
    teardown *state = &parts->teardown;
    while (state->stage < count_of(stages) && stages[state->stage](parts))
        end_stage(state);
    if (state->stage == count_of(stages)) {
        finish(parts);
        return;
    }

    nanos now = clock_now();
    enforce_deadline(parts, now);
    struct timeval delay =
        clock_timeval(nanos_min(POLL_MIN + (now - state->stage_since) / 4, POLL_MAX));
    evtimer_add(&state->poll, &delay);
}

static void stage_done(loop_task *task)
{
    assembly *parts = container_of(task, assembly, teardown.stage_done);
    end_stage(&parts->teardown);
    run_stages(-1, 0, parts);
}

static void start_stages(assembly *parts)
{
    parts->teardown.stage_since = clock_now();
    parts->teardown.stage_done.run = stage_done;
    evtimer_assign(&parts->teardown.poll, loop_base(LOOP_CONTROL), run_stages, parts);
    run_stages(-1, 0, parts);
}

void teardown_clear(assembly *parts)
{
    parts->teardown = (teardown){.is_clearing = true, .deadline = NANOS_NEVER};
    start_stages(parts);
}

static void start(loop_task *task)
{
    assembly *parts = container_of(task, assembly, farewell.start);
    teardown *state = &parts->teardown;
    bool is_under_way = state->is_clearing;
    state->is_clearing = false;
    state->request = parts->farewell.request;
    state->caller = parts->farewell.caller;
    state->deadline = parts->farewell.deadline;
    /* One that is built may have been waiting for its maker, and one that has failed may try again.
     */
    if (!attempt_is_settled(parts->comm))
        give_up_building(parts);
    if (!is_under_way)
        start_stages(parts);
}

void teardown_begin(assembly *parts, request *request, nanos timeout)
{
    parts->farewell = (farewell){.request = request,
                                 .caller = callback_own_turn(),
                                 .deadline = clock_now() + timeout,
                                 .start.run = start};
    loop_call(LOOP_CONTROL, &parts->farewell.start);
}

void teardown_note_exit(void)
{
    atomic_store(&is_exiting, true);
}
