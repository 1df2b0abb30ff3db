/* The two ways to leave a communicator: belay_comm_destroy, and exit. Both claim it, and begin its
 * teardown. */
#include <time.h>

#include "comm/call.h"
#include "comm/halt.h"
#include "comm/teardown.h"
#include "progress/callbacks.h"
#include "util/refusal.h"
#include "util/thread.h"

#define EXIT_PATIENCE SECOND
#define EXIT_POLL (100 * MICROSECOND)

/* Returns the state that it had, which is COMM_DESTROYING or later if another thread was first. */
static comm_state claim(belay_comm *comm)
{
    int state = atomic_load(&comm->state);
    while (state < COMM_DESTROYING &&
           !atomic_compare_exchange_weak(&comm->state, &state, COMM_DESTROYING))
        continue;
    return (comm_state)state;
}

static belay_status destroy(belay_comm *comm, const belay_opts *given, belay_token *token)
{
    belay_opts opts;
    belay_status status = comm_check(comm);
    if (status == BELAY_OK)
        status = call_read_opts(given, 0, &opts);
    if (status != BELAY_OK)
        return status;

    request *request = request_new(&opts, NULL, &comm->bell, token);
    if (!request)
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a token");
    comm_state before = claim(comm);
    if (before >= COMM_DESTROYING) {
        request_withdraw(request);
        return refuse(BELAY_ERR_STALE, "the communicator is being destroyed already");
    }

    if (before == COMM_READY)
        halt_release_stream(comm->assembly);
    /* Each posted operation has a deadline of its own. */
    teardown_begin(comm->assembly, request, call_timeout(&opts, NANOS_NEVER));
    return BELAY_IN_PROGRESS;
}

belay_status belay_comm_destroy(belay_comm *comm, const belay_opts *opts, belay_token *token)
{
    belay_token issued = 0;
    int before = thread_forbid_cancel();
    belay_status status = destroy(comm, opts, &issued);
    thread_restore_cancel(before);
    return call_return(status, issued, token);
}

/* ---- Exit ---- */

static bool has_left(const belay_comm *comm)
{
    return !comm_is_own(comm) || atomic_load(&comm->has_left);
}

static bool have_all_left(void)
{
    for (belay_comm *comm = comm_newest(); comm; comm = comm->older)
        if (!has_left(comm))
            return false;
    return true;
}

static void leave_all(void *arg)
{
    (void)arg;
    for (belay_comm *comm = comm_newest(); comm; comm = comm->older) {
        if (has_left(comm))
            continue;
        /* So that the goodbye counts kernels that have finished since the last pass. */
        engine_lock(&comm->engine);
        engine_pass(&comm->engine, clock_now());
        engine_unlock(&comm->engine);
        if (claim(comm) < COMM_DESTROYING)
            teardown_begin(comm->assembly, NULL, NANOS_NEVER);
        engine_wake(&comm->engine);
    }
}

__attribute__((destructor)) static void leave_at_exit(void)
{
    if (have_all_left())
        return;
    /* The goodbye fails what is posted, but the application has taken down what on_done needs. */
    callbacks_stop();
    teardown_note_exit();
    /* This thread may hold any of Belay's locks, if a signal handler has called exit. */
    if (!thread_start("belay-exit", leave_all, NULL))
        leave_all(NULL);

    nanos limit = clock_raw() + EXIT_PATIENCE;
    while (!have_all_left() && clock_raw() < limit)
        nanosleep(&(struct timespec){.tv_nsec = EXIT_POLL}, NULL);
}
