#include "comm/handle.h"

#include <stdio.h>

#include "util/refusal.h"

static _Atomic(belay_comm *) newest;
static unsigned generation;

static void start_generation(void)
{
    generation++;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_generation);
}

void comm_init(belay_comm *comm, const settings *settings)
{
    *comm = (belay_comm){.rank = settings->rank,
                         .size = settings->size,
                         .op_timeout = settings->op_timeout,
                         .generation = generation};
    snprintf(comm->host, sizeof comm->host, "%s", settings->host);
    for (int rank = 0; rank < RANKS_MAX; rank++)
        comm->slots[rank] = (uint8_t)rank;
    abort_init(&comm->scope);
    engine_init(&comm->engine);
    listeners_init(&comm->listeners, comm);
}

void comm_publish(belay_comm *comm)
{
    comm->older = atomic_load(&newest);
    while (!atomic_compare_exchange_weak(&newest, &comm->older, comm))
        continue;
}

belay_comm *comm_newest(void)
{
    return atomic_load(&newest);
}

rank_text comm_describe(const belay_comm *comm)
{
    rank_text described;
    int rank = comm->rank;
    if (rank == NOT_YET_KNOWN && !comm->lineage.parent)
        snprintf(described.text, sizeof described.text, "a joiner");
    else if (rank == NOT_YET_KNOWN)
        snprintf(described.text, sizeof described.text, "rank %d of the parent",
                 comm->lineage.parent->rank);
    else
        snprintf(described.text, sizeof described.text, "rank %d", rank);
    return described;
}

bool comm_is_own(const belay_comm *comm)
{
    return comm->generation == generation;
}

belay_status comm_check(const belay_comm *comm)
{
    if (!comm)
        return refuse(BELAY_ERR_INVALID, "comm is NULL");
    if (!comm_is_own(comm))
        return refuse(BELAY_ERR_STALE, "the communicator is the parent's; this is a forked child");
    if (atomic_load(&comm->state) == COMM_DESTROYED)
        return refuse(BELAY_ERR_STALE, "the communicator is destroyed");
    return BELAY_OK;
}

bool comm_try_enter(belay_comm *comm)
{
    /* Destroy sets the state and then reads `users`; one of the two sees the other. */
    atomic_fetch_add(&comm->users, 1);
    if (atomic_load(&comm->state) < COMM_DESTROYING)
        return true;
    comm_leave(comm);
    return false;
}

belay_status comm_enter(belay_comm *comm)
{
    belay_status status = comm_check(comm);
    if (status != BELAY_OK || comm_try_enter(comm))
        return status;
    return refuse(BELAY_ERR_STALE, "the communicator is being destroyed");
}

void comm_leave(belay_comm *comm)
{
    atomic_fetch_sub(&comm->users, 1);
}

belay_status comm_check_healthy(const belay_comm *comm)
{
    if (!abort_is_halted(&comm->scope) && !abort_failure(&comm->scope))
        return BELAY_OK;
    const belay_failure *failure = abort_failure(&comm->scope);
    if (!failure)
        return refuse(BELAY_ERR_STALE, "the communicator is being destroyed");
    return refuse(failure->cause, "%s", failure->message);
}

belay_status comm_check_created(const belay_comm *comm)
{
    int state = atomic_load(&comm->state);
    if (state == COMM_READY)
        return BELAY_OK;
    if (state != COMM_CREATING)
        return refuse(BELAY_ERR_STALE, "the communicator is being destroyed");
    belay_status status =
        atomic_load(&comm->scope.is_tentative) ? BELAY_OK : comm_check_healthy(comm);
    if (status != BELAY_OK)
        return status;
    return refuse(
        BELAY_ERR_INVALID,
        "comm is not ready: wait for the token of its create or split, shrink, grow or join");
}
