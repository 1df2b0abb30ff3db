/* What a thread does while its token is pending: it moves the data itself, spins while that pays,
 * and then hands the engine to the progress loop and sleeps. */
#include "progress/spin.h"
#include "progress/token.h"
#include "util/thread.h"

/* A waiter spins while its engine has been active this lately, and lets other threads run once
 * that is longer ago than a peer on its own core takes to answer. */
#define WAIT_SPIN MILLISECOND
#define WAIT_SPIN_EXPECTED (200 * MICROSECOND)
#define WAIT_YIELDS_AFTER (4 * MICROSECOND)
/* On a crowded core it does not yield, and spins for about as long as a sleep would cost. */
#define WAIT_SPIN_CROWDED (30 * MICROSECOND)

/* A pass makes system calls that are cancellation points, with the engine lock held. */
static nanos help(engine *engine)
{
    int before = thread_forbid_cancel();
    nanos idle = engine_help(engine);
    thread_restore_cancel(before);
    return idle;
}

belay_status token_test(belay_token token)
{
    engine *engine;
    belay_status status = token_look_up(token, &engine);
    if (!engine)
        return status;
    help(engine);
    return token_look_up(token, &engine);
}

static _Thread_local belay_token expected_soon;

void token_expect_soon(belay_token token)
{
    expected_soon = token;
}

static belay_status spin_until(belay_token token, nanos until)
{
    belay_status status = BELAY_IN_PROGRESS;
    expected_soon = 0;
    while (status == BELAY_IN_PROGRESS && !spin_is_crowded() && clock_raw() < until) {
        spin_yield();
        status = token_test(token);
    }
    return status;
}

belay_status token_wait(belay_token token, nanos timeout)
{
    engine *engine;
    belay_status status = token_look_up(token, &engine);
    if (status != BELAY_IN_PROGRESS)
        return status;

    nanos now = clock_raw();
    nanos until = now + timeout;
    if (token == expected_soon)
        status = spin_until(token, nanos_min(until, now + WAIT_SPIN_EXPECTED));
    if (status != BELAY_IN_PROGRESS)
        return status;
    while (engine) {
        nanos idle = help(engine);
        status = token_look_up(token, &engine);
        if (!engine || (timeout < NANOS_NEVER && clock_raw() >= until))
            return status;
        if (idle <= WAIT_YIELDS_AFTER || (idle <= WAIT_SPIN_CROWDED && spin_is_crowded()))
            thread_relax();
        else if (idle <= WAIT_SPIN && !spin_is_crowded())
            spin_yield();
        else
            break;
    }

    if (engine) {
        int before = thread_forbid_cancel();
        engine_hand_over(engine);
        thread_restore_cancel(before);
    }
    return token_sleep_until(token, until);
}
