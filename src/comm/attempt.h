/* A communicator that shrink, grow or join makes. It is built like any other, but may take several
 * attempts behind one handle, so its scope is tentative until its maker commits it or gives up, or
 * the user aborts or destroys it. From then on the maker may only let go.
 *
 * Control loop only, unless it says otherwise. */
#pragma once

#include "comm/assembly.h"

/* On the caller's thread. `maker` is handed to the control loop when an attempt has been built, has
 * failed or has been cleared, and when the scope is settled. */
belay_status attempt_new(const settings *options, const belay_opts *opts, loop_task *maker,
                         belay_comm **made, belay_token *token);

/* The id is that of the group's rank 0. */
void attempt_start(belay_comm *comm, const membership *group, int rank, const belay_unique_id *id,
                   nanos timeout);
bool attempt_is_built(const belay_comm *comm);
/* The attempt's failure, if it lies with this rank and would come again; or NULL. */
const belay_failure *attempt_own_fault(const belay_comm *comm);
/* Takes down all that has been built. It tells no peer: they know. */
void attempt_clear(belay_comm *comm);
bool attempt_is_clearing(const belay_comm *comm);

/* Ends the token OK. A failure since it was built now shows, as on any communicator. */
void attempt_commit(belay_comm *comm);
/* Any thread, and any communicator: abort_fail, for good. */
void attempt_fail(belay_comm *comm, belay_status cause, int rank, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

static inline bool attempt_is_settled(const belay_comm *comm)
{
    return !atomic_load(&comm->scope.is_tentative);
}

/* Once it is settled: `maker` is not handed over again. */
void attempt_let_go(belay_comm *comm);
