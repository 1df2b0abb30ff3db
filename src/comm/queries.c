/* The API calls that ask about a communicator, or ask to be told. */
#include "comm/assembly.h"
#include "comm/call.h"
#include "util/refusal.h"
#include "util/thread.h"

static int once_known(int number)
{
    return number == NOT_YET_KNOWN
               ? refuse(BELAY_ERR_AGAIN, "the split, shrink, grow or join has not ended OK")
               : number;
}

int belay_comm_rank(const belay_comm *comm)
{
    return comm ? once_known(comm->rank) : refuse(BELAY_ERR_INVALID, "comm is NULL");
}

int belay_comm_size(const belay_comm *comm)
{
    return comm ? once_known(comm->size) : refuse(BELAY_ERR_INVALID, "comm is NULL");
}

int belay_comm_fd(belay_comm *comm)
{
    belay_status status = comm_check(comm);
    if (status != BELAY_OK)
        return status;
    int before = thread_forbid_cancel();
    int fd = token_bell_fd(&comm->bell);
    thread_restore_cancel(before);
    return fd;
}

const belay_failure *belay_comm_failure(const belay_comm *comm)
{
    return comm ? abort_final_failure(&comm->scope) : NULL;
}

belay_status belay_comm_on_failure(belay_comm *comm, belay_failure_fn fn, void *arg)
{
    belay_status status = comm_check(comm);
    return status == BELAY_OK ? listeners_add_failure(&comm->listeners, fn, arg) : status;
}

belay_status belay_comm_on_rail(belay_comm *comm, belay_rail_fn fn, void *arg)
{
    belay_status status = comm_check(comm);
    return status == BELAY_OK ? listeners_add_rail(&comm->listeners, fn, arg) : status;
}

belay_status belay_comm_get_stats(belay_comm *comm, belay_comm_stats *stats)
{
    belay_status status = call_check_output("stats", (size_t *)stats, sizeof *stats);
    if (status == BELAY_OK)
        status = comm_enter(comm);
    if (status != BELAY_OK)
        return status;

    bool is_ready = atomic_load(&comm->state) == COMM_READY;
    stats->finished = is_ready ? ledger_finished(comm->assembly->ledger) : 0;
    stats->posted = is_ready ? ledger_posted(comm->assembly->ledger) : 0;
    stats->strangers = switchboard_strangers();
    comm_leave(comm);
    return BELAY_OK;
}

/* After comm_enter. */
static int count_rails(const belay_comm *comm, int peer)
{
    belay_status status = comm_check_created(comm);
    if (status != BELAY_OK)
        return status;
    if (peer < 0 || peer >= comm->size)
        return refuse(BELAY_ERR_INVALID, "peer: %d is no rank of a group of %d", peer, comm->size);
    return peer == comm->rank ? 0 : links_rail_count(comm->assembly->links, peer);
}

int belay_comm_rail_count(belay_comm *comm, int peer)
{
    belay_status status = comm_enter(comm);
    if (status != BELAY_OK)
        return status;
    int count = count_rails(comm, peer);
    comm_leave(comm);
    return count;
}

belay_status belay_comm_rail_stats(belay_comm *comm, int peer, int rail, belay_rail_stats *stats)
{
    belay_status status = call_check_output("stats", (size_t *)stats, sizeof *stats);
    if (status == BELAY_OK)
        status = comm_enter(comm);
    if (status != BELAY_OK)
        return status;

    int count = count_rails(comm, peer);
    if (count < 0)
        status = count;
    else if (rail < 0 || rail >= count)
        status = refuse(BELAY_ERR_INVALID, "rail: %d is not one of the %d to rank %d", rail, count,
                        peer);
    else
        links_rail_stats(comm->assembly->links, peer, rail, stats);
    comm_leave(comm);
    return status;
}
