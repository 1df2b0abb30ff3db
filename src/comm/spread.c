#include "comm/spread.h"

#include <string.h>

#include "comm/assembly.h"
#include "comm/family.h"

#define POLL (100 * MICROSECOND)

/* The same process among the ranks of another communicator, or -1. */
static int same_rank_in(const roster *other, const roster *own, int rank)
{
    for (int each = 0; each < other->size && rank >= 0 && rank < own->size; each++)
        if (other->cards[each].pid == own->cards[rank].pid &&
            strcmp(other->cards[each].host, own->cards[rank].host) == 0)
            return each;
    return -1;
}

/* Returns whether there were any. */
static bool fail_the_others(const assembly *parts, const belay_failure *failure)
{
    bool any = false;
    for (belay_comm *comm = comm_newest(); comm; comm = comm->older) {
        const assembly *other = comm_is_own(comm) ? comm->assembly : NULL;
        if (!other || other == parts || !other->spreading.may_hold)
            continue;
        family_relay(comm, failure, same_rank_in(&other->roster, &parts->roster, failure->rank));
        any = true;
    }
    return any;
}

/* Sets release_at, unless it is too early to tell. */
static void decide(assembly *parts)
{
    const belay_failure *failure = abort_failure(&parts->comm->scope);
    /* First: a post that began before the halt shows as work by the time that it leaves. */
    bool may_be_posting = atomic_load(&parts->comm->users) > 0;
    if (failure && gpu_has_work(parts->gpu)) {
        bool any = fail_the_others(parts, failure);
        parts->spreading.release_at = clock_raw() + (any ? GPU_HALT_DELAY : 0);
    } else if (!failure || !may_be_posting) {
        parts->spreading.release_at = clock_raw();
    }
}

static void look(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    assembly *parts = arg;
    spreading *state = &parts->spreading;
    if (state->release_at == NANOS_NEVER)
        decide(parts);
    if (clock_raw() < state->release_at) {
        struct timeval delay = clock_timeval(POLL);
        evtimer_add(&state->timer, &delay);
        return;
    }
    gpu_release_stream(parts->gpu);
    state->may_hold = false;
}

void spread_prepare(assembly *parts)
{
    /* Nothing can be posted on one that has halted already. */
    if (parts->settings.on_failure != ON_FAILURE_SPREAD || !parts->gpu ||
        abort_is_halted(&parts->comm->scope))
        return;
    parts->spreading = (spreading){.may_hold = true, .release_at = NANOS_NEVER};
    evtimer_assign(&parts->spreading.timer, loop_base(LOOP_CONTROL), look, parts);
}

void spread_begin(assembly *parts)
{
    if (parts->spreading.may_hold && !evtimer_pending(&parts->spreading.timer, NULL))
        look(-1, 0, parts);
}
