/* belay_comm_abort: fails the scope on the caller's thread, then watches from the control loop for
 * the moment when all is quiet. */
#include <stdlib.h>
#include <unistd.h>

#include "comm/attempt.h"
#include "comm/call.h"
#include "comm/halt.h"
#include "util/refusal.h"
#include "util/thread.h"

#define POLL_MIN (100 * MICROSECOND)
#define POLL_MAX (10 * MILLISECOND)

typedef struct abort_wait {
    belay_comm *comm;
    request *request;
    nanos since;
    nanos timeout;
    loop_task start;
    struct event poll;
} abort_wait;

static void look(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    abort_wait *wait = arg;
    nanos waited = clock_now() - wait->since;
    bool is_quiet = abort_is_quiet(&wait->comm->scope);
    if (!is_quiet && waited < wait->timeout) {
        struct timeval delay = clock_timeval(nanos_min(POLL_MIN + waited / 8, POLL_MAX));
        evtimer_add(&wait->poll, &delay);
        return;
    }
    request_end(wait->request, is_quiet ? BELAY_OK : BELAY_ERR_TIMEOUT);
    free(wait);
    loops_release();
}

static void start(loop_task *task)
{
    abort_wait *wait = container_of(task, abort_wait, start);
    evtimer_assign(&wait->poll, loop_base(LOOP_CONTROL), look, wait);
    look(-1, 0, wait);
}

static void halt(belay_comm *comm, const char *reason)
{
    bool has_reason = reason && reason[0];
    attempt_fail(comm, BELAY_ERR_ABORTED, comm->rank, "%s (%s, pid %d) aborted%s%.250s",
                 comm_describe(comm).text, comm->host, (int)getpid(), has_reason ? ": " : "",
                 has_reason ? reason : "");

    /* Once destroy has begun, it has let the stream go itself. */
    if (comm_try_enter(comm)) {
        if (atomic_load(&comm->state) == COMM_READY)
            halt_release_stream(comm->assembly);
        comm_leave(comm);
    }
}

static belay_status abort_comm(belay_comm *comm, const char *reason, const belay_opts *given,
                               belay_token *token)
{
    belay_opts opts;
    belay_status status = comm_check(comm);
    if (status == BELAY_OK)
        status = call_read_opts(given, 0, &opts);
    if (status != BELAY_OK)
        return status;

    halt(comm, reason);
    abort_wait *wait = malloc(sizeof *wait);
    request *request = wait ? request_new(&opts, NULL, &comm->bell, token) : NULL;
    if (!request) {
        free(wait);
        return refuse(BELAY_ERR_NO_MEMORY, "the communicator is halted; no memory for a token");
    }

    loops_hold();
    *wait = (abort_wait){.comm = comm,
                         .request = request,
                         .since = clock_now(),
                         .timeout = call_timeout(&opts, nanos_max(comm->op_timeout, 10 * SECOND)),
                         .start.run = start};
    loop_call(LOOP_CONTROL, &wait->start);
    return BELAY_IN_PROGRESS;
}

belay_status belay_comm_abort(belay_comm *comm, const char *reason, const belay_opts *opts,
                              belay_token *token)
{
    belay_token issued = 0;
    int before = thread_forbid_cancel();
    belay_status status = abort_comm(comm, reason, opts, &issued);
    thread_restore_cancel(before);
    return call_return(status, issued, token);
}
