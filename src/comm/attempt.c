#include "comm/attempt.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "comm/halt.h"
#include "comm/teardown.h"

static void on_settled(loop_task *task)
{
    assembly *parts = container_of(task, belay_comm, on_settled)->assembly;
    if (!parts)
        return;
    if (parts->maker)
        loop_call(LOOP_CONTROL, parts->maker);
    if (abort_failure(&parts->comm->scope))
        halt_announce(parts);
}

belay_status attempt_new(const settings *options, const belay_opts *opts, loop_task *maker,
                         belay_comm **made, belay_token *token)
{
    settings unplaced = *options;
    unplaced.rank = NOT_YET_KNOWN;
    unplaced.size = NOT_YET_KNOWN;
    assembly *parts = NULL;
    belay_status status = assembly_new(&unplaced, opts, &parts, token);
    if (!parts)
        return status;

    parts->maker = maker;
    parts->comm->on_settled.run = on_settled;
    atomic_store(&parts->comm->scope.is_tentative, true);
    *made = parts->comm;
    return BELAY_OK;
}

void attempt_start(belay_comm *comm, const membership *group, int rank, const belay_unique_id *id,
                   nanos timeout)
{
    assembly *parts = comm->assembly;
    rendezvous_plan plan = {.scope = &comm->scope,
                            .rank = rank,
                            .size = group->size,
                            .point = {.has_id = true, .id = *id, .is_id_of_rank_0 = true},
                            .key = parts->settings.key,
                            .timeout = timeout,
                            .deadline = clock_now() + timeout};
    snprintf(plan.host, sizeof plan.host, "%s", parts->settings.host);
    parts->recovery.group = *group;
    memcpy(comm->slots, group->slots, sizeof comm->slots);
    comm->size = group->size;
    comm->rank = rank;
    assembly_start(parts, &plan);
}

bool attempt_is_built(const belay_comm *comm)
{
    return comm->assembly->building.is_built;
}

static bool is_blamed_for(const belay_comm *comm, belay_status cause)
{
    const belay_failure *failure = abort_failure(&comm->scope);
    return failure && failure->rank == comm->rank && failure->cause == cause;
}

const belay_failure *attempt_own_fault(const belay_comm *comm)
{
    /* The first cut may be the loss of the other end, which the next attempt leaves out. */
    bool is_lasting = is_blamed_for(comm, BELAY_ERR_SYSTEM) ||
                      is_blamed_for(comm, BELAY_ERR_DEVICE) ||
                      (is_blamed_for(comm, BELAY_ERR_LINK) && comm->assembly->was_cut_before);
    return is_lasting ? abort_failure(&comm->scope) : NULL;
}

void attempt_clear(belay_comm *comm)
{
    comm->assembly->was_cut_before |= is_blamed_for(comm, BELAY_ERR_LINK);
    abort_fail(&comm->scope, BELAY_ERR_ABORTED, -1, "the ranks decided to start again");
    teardown_clear(comm->assembly);
}

bool attempt_is_clearing(const belay_comm *comm)
{
    return comm->assembly->teardown.is_clearing;
}

void attempt_commit(belay_comm *comm)
{
    if (!abort_settle(&comm->scope, NULL))
        return;
    assembly_make_ready(comm->assembly);
    loop_call(LOOP_CONTROL, &comm->on_settled);
}

void attempt_fail(belay_comm *comm, belay_status cause, int rank, const char *format, ...)
{
    char message[FAILURE_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    bool was_tentative = abort_settle(&comm->scope, &(belay_failure){cause, rank, 0, message});
    abort_fail(&comm->scope, cause, rank, "%s", message);
    if (was_tentative)
        loop_call(LOOP_CONTROL, &comm->on_settled);
}

void attempt_let_go(belay_comm *comm)
{
    if (comm->assembly)
        comm->assembly->maker = NULL;
}
