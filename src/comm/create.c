/* belay_comm_create: builds the assembly in stages, each started by the end of the one before. A
 * failure at any point goes to the scope, whose halt ends the token; destroy then takes down
 * whatever has been built. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/assembly.h"
#include "comm/call.h"
#include "comm/family.h"
#include "comm/members.h"
#include "comm/portrait.h"
#include "comm/stages.h"
#include "progress/callbacks.h"
#include "util/refusal.h"
#include "util/thread.h"

#define RETRY_DELAY (10 * MILLISECOND)

static void end_token(assembly *parts, belay_status status)
{
    request *request = atomic_load(&parts->request);
    if (request)
        request_end(request, status);
    atomic_store(&parts->request, NULL);
}

void assembly_make_ready(assembly *parts)
{
    int creating = COMM_CREATING;
    if (!atomic_compare_exchange_strong(&parts->comm->state, &creating, COMM_READY))
        return;
    members_publish(parts);
    observer_note_ready(parts);
    end_token(parts, BELAY_OK);
}

/* ---- Running the stages ---- */

static void fail_unless_ok(assembly *parts, belay_status status)
{
    if (status == BELAY_OK)
        return;
    /* Once the token is out, what would have been a refusal is a failure. */
    belay_status cause = status > BELAY_ERR_TIMEOUT ? BELAY_ERR_SYSTEM : status;
    abort_fail(&parts->comm->scope, cause, parts->comm->rank,
               "rank %d (%s, pid %d) failed during create: %s", parts->comm->rank,
               parts->settings.host, (int)getpid(), refusal_reason());
}

static void run_on_worker(void *arg)
{
    assembly *parts = arg;
    fail_unless_ok(parts, parts->building.stage->run(parts));
    loop_call(LOOP_CONTROL, &parts->building.worker_done);
}

static void start_next_stage(assembly *parts)
{
    building *state = &parts->building;
    if (abort_is_halted(&parts->comm->scope))
        return;

    const stage *stage = state->stage = stage_after(parts, state->stage);
    if (!stage->on_worker) {
        fail_unless_ok(parts, stage->run(parts));
        observer_refresh(parts);
        return;
    }
    state->has_worker = thread_start("belay-create", run_on_worker, parts);
    if (!state->has_worker)
        fail_unless_ok(parts, refuse_errno("start a thread"));
}

static void advance(loop_task *task)
{
    start_next_stage(container_of(task, assembly, building.advance));
}

static void worker_done(loop_task *task)
{
    assembly *parts = container_of(task, assembly, building.worker_done);
    parts->building.has_worker = false;
    start_next_stage(parts);
}

/* Without a rendezvous the others could not be told of a failure, so this one is tried again. */
static void open_rendezvous(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    assembly *parts = arg;
    building *state = &parts->building;
    parts->meeting = rendezvous_open(&state->plan);
    if (parts->meeting) {
        fail_unless_ok(parts, engine_open(&parts->comm->engine));
        start_next_stage(parts);
    } else if (clock_now() < state->plan.deadline) {
        struct timeval delay = clock_timeval(RETRY_DELAY);
        evtimer_add(&state->retry, &delay);
    } else {
        fail_unless_ok(parts, refuse(BELAY_ERR_SYSTEM, "cannot allocate the rendezvous"));
    }
}

static void start(loop_task *task)
{
    assembly *parts = container_of(task, assembly, building.start);
    observer_open(parts);
    open_rendezvous(-1, 0, parts);
}

/* ---- The communicator's own share of a halt ---- */

void assembly_announce_failure(assembly *parts)
{
    belay_comm *comm = parts->comm;
    listeners_tell_failure(&comm->listeners, abort_failure(&comm->scope));
    token_bell_ring(&comm->bell);
    loop_call(LOOP_CONTROL, &parts->building.on_halt);
}

static void halt(abort_part *part, const belay_failure *failure)
{
    (void)failure;
    assembly *parts = container_of(part, assembly, building.abort_part);
    belay_comm *comm = parts->comm;
    engine_wake(&comm->engine);
    if (abort_final_failure(&comm->scope))
        assembly_announce_failure(parts);
    else
        loop_call(LOOP_CONTROL, &parts->building.on_halt);
}

static void after_halt(loop_task *task)
{
    assembly *parts = container_of(task, assembly, building.on_halt);
    if (atomic_load(&parts->comm->scope.is_tentative)) {
        loop_call(LOOP_CONTROL, parts->maker);
        return;
    }
    const belay_failure *failure = abort_failure(&parts->comm->scope);
    const char *name = parts->settings.name;
    if (failure && !parts->has_announced_failure) {
        parts->has_announced_failure = true;
        observer_note_failure(parts);
        bool is_own_wish =
            failure->cause == BELAY_ERR_ABORTED && failure->rank == parts->comm->rank;
        log_line(is_own_wish ? LOG_INFO : LOG_ERROR, "%s%s%s: %s", comm_describe(parts->comm).text,
                 name[0] ? " of " : "", name, failure->message);
        family_spread(parts->comm);
    }
    end_token(parts, failure ? failure->cause : BELAY_ERR_ABORTED);
}

static bool is_quiet(abort_part *part)
{
    assembly *parts = container_of(part, assembly, building.abort_part);
    return !atomic_load(&parts->request) || atomic_load(&parts->comm->scope.is_tentative);
}

/* ---- The assembly ---- */

static void prepare(assembly *parts)
{
    building *state = &parts->building;
    parts->rank_without_gpu = -1;
    state->start.run = start;
    state->advance.run = advance;
    state->worker_done.run = worker_done;
    state->on_halt.run = after_halt;
    state->abort_part = (abort_part){.halt = halt, .is_quiet = is_quiet};
    evtimer_assign(&state->retry, loop_base(LOOP_CONTROL), open_rendezvous, parts);
    abort_add(&parts->comm->scope, &state->abort_part);
}

void assembly_renew(assembly *parts)
{
    memset(&parts->roster, 0, sizeof *parts - offsetof(assembly, roster));
    abort_retry(&parts->comm->scope);
    prepare(parts);
    if (parts->maker)
        loop_call(LOOP_CONTROL, parts->maker);
}

belay_status assembly_new(const settings *settings, const belay_opts *opts, assembly **made,
                          belay_token *token)
{
    if (settings->device != NO_DEVICE && gpu_check_driver() != BELAY_OK)
        return refuse(BELAY_ERR_UNSUPPORTED, "device: %s", refusal_reason());
    if (loops_start() != BELAY_OK || callbacks_start() != BELAY_OK)
        return BELAY_ERR_NO_MEMORY;

    portrait_prepare();
    belay_comm *comm = malloc(sizeof *comm);
    assembly *parts = calloc(1, sizeof *parts);
    request *request = comm && parts ? request_new(opts, NULL, &comm->bell, token) : NULL;
    if (!request) {
        free(comm);
        free(parts);
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a communicator");
    }

    comm_init(comm, settings);
    comm->assembly = parts;
    parts->comm = comm;
    parts->settings = *settings;
    parts->request = request;
    prepare(parts);
    loops_hold();
    *made = parts;
    return BELAY_OK;
}

void assembly_discard(assembly *parts)
{
    request_withdraw(parts->request);
    free(parts->comm);
    free(parts);
    loops_release();
}

void assembly_start(assembly *parts, const rendezvous_plan *plan)
{
    parts->settings.rank = plan->rank;
    parts->settings.size = plan->size;
    parts->building.plan = *plan;
    start(&parts->building.start);
}

/* ---- The call ---- */

static belay_status create(const settings *settings, const belay_opts *opts, belay_comm **made,
                           belay_token *token)
{
    assembly *parts = NULL;
    belay_status status = assembly_new(settings, opts, &parts, token);
    if (!parts)
        return status;

    log_set_level(settings->log);
    belay_comm *comm = parts->comm;
    nanos timeout = call_timeout(opts, settings->init_timeout);
    rendezvous_plan *plan = &parts->building.plan;
    *plan = (rendezvous_plan){.scope = &comm->scope,
                              .rank = settings->rank,
                              .size = settings->size,
                              .point = settings->point,
                              .turn = rendezvous_take_turn(),
                              .key = settings->key,
                              .timeout = timeout,
                              .deadline = clock_now() + timeout};
    snprintf(plan->host, sizeof plan->host, "%s", settings->host);

    /* Before anything runs: a callback may read the caller's variable. */
    *made = comm;
    loop_call(LOOP_CONTROL, &parts->building.start);
    comm_publish(comm);
    return BELAY_IN_PROGRESS;
}

static belay_status check_and_create(const belay_config *config, belay_comm **comm,
                                     const belay_opts *given, belay_token *token)
{
    if (!comm)
        return refuse(BELAY_ERR_INVALID, "comm is NULL");
    *comm = NULL;

    belay_opts opts;
    settings settings;
    belay_status status = call_read_opts(given, 0, &opts);
    if (status == BELAY_OK)
        status = settings_resolve(config, &settings);
    return status == BELAY_OK ? create(&settings, &opts, comm, token) : status;
}

belay_status belay_comm_create(const belay_config *config, belay_comm **comm,
                               const belay_opts *opts, belay_token *token)
{
    belay_token issued = 0;
    int before = thread_forbid_cancel();
    belay_status status = check_and_create(config, comm, opts, &issued);
    thread_restore_cancel(before);
    return call_return(status, issued, token);
}
