/* Makes an assembly, and builds it in the stages of stages.c, each started by the end of the one
 * before. A failure at any point goes to the scope, whose halt ends the token; destroy then takes
 * down whatever has been built. */
#include "comm/assembly.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/halt.h"
#include "comm/members.h"
#include "comm/portrait.h"
#include "comm/stages.h"
#include "progress/callbacks.h"
#include "util/refusal.h"
#include "util/thread.h"

#define RETRY_DELAY (10 * MILLISECOND)

void assembly_end_token(assembly *parts, belay_status status)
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
    spread_prepare(parts);
    members_publish(parts);
    observer_note_ready(parts);
    assembly_end_token(parts, BELAY_OK);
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

/* ---- The assembly ---- */

static void prepare(assembly *parts)
{
    building *state = &parts->building;
    parts->rank_without_gpu = -1;
    state->start.run = start;
    state->advance.run = advance;
    state->worker_done.run = worker_done;
    evtimer_assign(&state->retry, loop_base(LOOP_CONTROL), open_rendezvous, parts);
    halt_prepare(parts);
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
