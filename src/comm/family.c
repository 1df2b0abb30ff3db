#include "comm/family.h"

#include <string.h>

/* The message keeps the rank numbers of the communicator that failed first. */
#define RELAYED "a related communicator failed: "

void family_relay(belay_comm *to, const belay_failure *failure, int rank)
{
    bool is_relayed = strncmp(failure->message, RELAYED, strlen(RELAYED)) == 0;
    abort_fail(&to->scope, failure->cause, rank, "%s%s", is_relayed ? "" : RELAYED,
               failure->message);
}

static int rank_in_child(const belay_comm *child, int parent_rank)
{
    for (int rank = 0; rank < child->size; rank++)
        if (child->lineage.parent_ranks[rank] == parent_rank)
            return rank;
    return -1;
}

static int rank_in_parent(const belay_comm *child, int rank)
{
    /* Before it has met anyone, a child can only have been failed here. */
    if (child->size == NOT_YET_KNOWN)
        return child->lineage.parent->rank;
    return rank >= 0 && rank < child->size ? child->lineage.parent_ranks[rank] : -1;
}

static void fail_children(belay_comm *parent, const belay_failure *failure, int parent_rank)
{
    bool has_parent_failed = abort_failure(&parent->scope);
    for (belay_comm *child = parent->lineage.first_child; child;
         child = child->lineage.next_sibling)
        if (child->lineage.fails_together ||
            (has_parent_failed && atomic_load(&child->state) == COMM_CREATING))
            family_relay(child, failure, rank_in_child(child, parent_rank));
}

void family_adopt(belay_comm *child)
{
    belay_comm *parent = child->lineage.parent;
    child->lineage.next_sibling = parent->lineage.first_child;
    parent->lineage.first_child = child;
    if (abort_failure(&parent->scope))
        family_relay(child, abort_failure(&parent->scope), -1);
}

void family_spread(belay_comm *comm)
{
    const belay_failure *failure = abort_failure(&comm->scope);
    fail_children(comm, failure, failure->rank);
    if (!comm->lineage.fails_together)
        return;

    belay_comm *parent = comm->lineage.parent;
    int parent_rank = rank_in_parent(comm, failure->rank);
    family_relay(parent, failure, parent_rank);
    /* A parent that has been destroyed passes nothing on. */
    if (!abort_failure(&parent->scope))
        fail_children(parent, failure, parent_rank);
}
