/* The belay_comm that the user holds. It is never freed, so no race with destroy is a crash; all
 * that is large is in its assembly, which destroy frees. Any thread. */
#pragma once

#include "abort/abort.h"
#include "comm/listeners.h"
#include "comm/settings.h"
#include "progress/token.h"

typedef enum comm_state {
    COMM_CREATING,
    COMM_READY, /* create has ended OK; it may have failed since */
    COMM_DESTROYING,
    COMM_DESTROYED
} comm_state;

/* The rank and size of a child or a joiner until its group is known; also what the user is told. */
#define NOT_YET_KNOWN BELAY_ERR_AGAIN

/* Its place among splits; see family.h. */
typedef struct lineage {
    belay_comm *parent;
    belay_comm *first_child;
    belay_comm *next_sibling;
    bool fails_together;
    uint8_t parent_ranks[RANKS_MAX]; /* by rank */
} lineage;

struct belay_comm {
    atomic_int rank;
    atomic_int size;
    char host[64];
    nanos op_timeout;
    unsigned generation; /* of the process: a fork starts a new one */
    atomic_int state;
    atomic_int users;     /* callers between comm_enter and comm_leave */
    atomic_bool has_left; /* the peers have been told, by destroy or at exit */
    struct assembly *assembly;
    abort_scope scope;
    engine engine;
    token_bell bell;
    listeners listeners;
    lineage lineage;
    uint8_t slots[RANKS_MAX]; /* by rank */
    loop_task on_settled;     /* see attempt.h */
    struct belay_comm *older;
};

void comm_init(belay_comm *comm, const settings *settings);
/* Adds it to the list of all handles, which comm_newest and `older` walk. */
void comm_publish(belay_comm *comm);
belay_comm *comm_newest(void);

/* "rank 3"; or "rank 5 of the parent", or "a joiner", while its own is not known. */
rank_text comm_describe(const belay_comm *comm);

/* Is it this process's own, not a parent's? */
bool comm_is_own(const belay_comm *comm);
/* Refuses NULL, a parent's handle, and one whose destroy has ended. */
belay_status comm_check(const belay_comm *comm);
/* Also refuses one whose destroy has begun. On success the assembly stays until comm_leave. */
belay_status comm_enter(belay_comm *comm);
/* The same for a handle that has been checked, with no reason recorded. */
bool comm_try_enter(belay_comm *comm);
void comm_leave(belay_comm *comm);
/* After comm_enter: refuses, with the failure if there is one, unless create has ended OK. */
belay_status comm_check_created(const belay_comm *comm);
/* BELAY_OK, or the first cause, with its message as the reason. */
belay_status comm_check_healthy(const belay_comm *comm);
