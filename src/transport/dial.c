#include "transport/dial.h"

#include <errno.h>
#include <stdlib.h>

#include "progress/loop.h"
#include "transport/sockets.h"
#include "util/fd.h"

struct switchboard_call {
    int fd;
    int error;
    nanos deadline;
    handshake shake;
    struct event ready;
    loop_task report; /* for what is known before dial_start returns */
    call_dialled_fn fn;
    void *arg;
};

static void on_ready(evutil_socket_t fd, short what, void *arg);

static void hang_up(switchboard_call *call)
{
    if (event_initialized(&call->ready))
        event_del(&call->ready);
    loop_cancel(LOOP_CONTROL, &call->report);
    fd_close(&call->fd);
}

void switchboard_cancel(switchboard_call *call)
{
    if (call)
        hang_up(call);
    free(call);
}

bool switchboard_has_rung(const switchboard_call *call)
{
    return call->error == ETIMEDOUT && call->shake.awaited == STEP_ANSWER && !call->shake.has_out;
}

static void report(loop_task *task)
{
    switchboard_call *call = container_of(task, switchboard_call, report);
    int fd = -1;
    if (!call->error) {
        fd = call->fd;
        call->fd = -1;
    }
    hang_up(call);
    call->fn(call->arg, fd, call->error);
    free(call);
}

/* Returns true once the outcome is in call->error. */
static bool advance(switchboard_call *call)
{
    call->error = socket_shake(call->fd, &call->shake);
    if (call->error != EAGAIN)
        return true;

    nanos left = call->deadline - clock_now();
    struct timeval wait = clock_timeval(nanos_max(left, MILLISECOND));
    call->error = left <= 0 ? ETIMEDOUT : ENOMEM;
    return left <= 0 ||
           event_assign(&call->ready, loop_base(LOOP_CONTROL), call->fd,
                        call->shake.has_out ? EV_WRITE : EV_READ, on_ready, call) != 0 ||
           event_add(&call->ready, &wait) != 0;
}

static void on_ready(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    switchboard_call *call = arg;
    if (advance(call))
        report(&call->report);
}

switchboard_call *dial_start(const secret_key *key, const call_route *route,
                             const call_greeting *greeting, nanos timeout, call_dialled_fn fn,
                             void *arg)
{
    switchboard_call *call = calloc(1, sizeof *call);
    if (!call)
        return NULL;
    call->deadline = clock_now() + timeout;
    call->report.run = report;
    call->fn = fn;
    call->arg = arg;

    uint8_t challenge[NONCE_BYTES];
    call->fd = digest_random(challenge, sizeof challenge) ? socket_connect(route) : -1;
    if (call->fd < 0)
        call->error = errno;
    else
        handshake_start(&call->shake, key, route->board.nonce, challenge, greeting);
    if (call->fd < 0 || advance(call))
        loop_call(LOOP_CONTROL, &call->report);
    return call;
}
