#include "link/rail_health.h"

#include <errno.h>

#define FIRST_BACKOFF (5 * MILLISECOND)
/* With the longest hold-down of a rail that carries data, this keeps a return under 2 s. */
#define BACKOFF_MAX (500 * MILLISECOND)
/* Most rails that have never worked are wrong guesses, and a rank may have hundreds of them. */
#define BACKOFF_MAX_UNPROVED SECOND
#define HOPELESS_AFTER_FAILURES 20
#define BACKOFF_HOPELESS (20 * SECOND)

#define PATIENCE_MIN (100 * MILLISECOND)
/* TCP repeats a SYN after 1 s and then after 3 s, which would be too late. */
#define PATIENCE_MAX (2 * SECOND)

/* RDMA set-up takes its time, and a busy peer must not lose a wire that is sound. */
#define PROOF_TIME (5 * SECOND)

#define STABLE_AFTER (2 * SECOND)
#define FIRST_HOLD (500 * MILLISECOND)
#define HOLD_MAX SECOND
#define HOLD_MAX_USELESS (16 * SECOND)

#define PULSE_PERIOD_MAX (10 * MILLISECOND)
/* Covers a CUDA process, whose sockets close over 92 ms, and the gossip that follows. */
#define SUSPICION_MIN (250 * MILLISECOND)

#define LONG_AGO (-NANOS_NEVER)
#define DOUBLINGS_MAX 16

static nanos doubled(nanos duration, int times)
{
    return duration * ((nanos)1 << (times < DOUBLINGS_MAX ? times : DOUBLINGS_MAX));
}

static void count_up(int *count)
{
    if (*count < 1000)
        ++*count;
}

static nanos pulse_period(const rail_health *rail)
{
    return nanos_max(nanos_min(rail->timing.timeout / 8, PULSE_PERIOD_MAX), MILLISECOND);
}

static void restart_silence(rail_health *rail, nanos since)
{
    rail->silent_since = since;
    rail->pulse_at = since == NANOS_NEVER ? NANOS_NEVER : since + pulse_period(rail);
    rail->is_stuck = false;
    rail->has_asked_again = false;
    rail->must_ask = false;
    rail->first_witness = NANOS_NEVER;
    rail->last_witness = LONG_AGO;
}

static void enter(rail_health *rail, rail_phase phase, nanos now)
{
    rail->phase = phase;
    rail->phase_since = now;
}

void rail_health_init(rail_health *rail, const rail_timing *timing)
{
    *rail = (rail_health){.timing = *timing, .attempt_at = LONG_AGO, .nic_up_at = LONG_AGO};
    restart_silence(rail, NANOS_NEVER);
}

/* ---- What happened ---- */

void rail_health_on_dial_failed(rail_health *rail, nanos now, int error)
{
    /* A replacement that never comes is a loss after all. */
    if (rail->phase == RAIL_NO_WIRE)
        rail_health_on_loss(rail, now, false);
    rail->is_dialling = false;
    rail->was_refused = error == ECONNREFUSED;
    count_up(&rail->failures);
    /* A timeout has been its own backoff. */
    if (error == ETIMEDOUT)
        count_up(&rail->timeouts);
    else
        rail->attempt_at = now;
}

void rail_health_on_replaced(rail_health *rail)
{
    if (rail->loss != LOSS_SUSPECTED)
        return;
    rail->loss = LOSS_NONE;
    rail->is_trusted = true;
    rail->flaps -= rail->flaps > 0;
}

void rail_health_on_wire(rail_health *rail, nanos now, bool after_loss, bool is_peers_call)
{
    if (after_loss)
        rail_health_on_loss(rail, now, is_peers_call);
    else
        rail_health_on_replaced(rail);
    rail->is_dialling = false;
    rail->was_refused = false;
    enter(rail, RAIL_PROVING, now);
    restart_silence(rail, NANOS_NEVER);
}

void rail_health_on_ask(rail_health *rail, nanos now)
{
    if (rail->silent_since == NANOS_NEVER)
        restart_silence(rail, now);
}

void rail_health_on_answer(rail_health *rail, nanos now, bool all_answered)
{
    if (rail->phase == RAIL_PROVING) {
        enter(rail, RAIL_HELD, now);
        rail->timeouts = 0;
        if (rail->loss == LOSS_SUSPECTED)
            rail->loss = LOSS_CERTAIN;
    }
    restart_silence(rail, all_answered ? NANOS_NEVER : now);
}

static bool is_late(const rail_health *rail, nanos now)
{
    return now - rail->silent_since >= rail->timing.timeout / 2;
}

void rail_health_on_witness(rail_health *rail, nanos now)
{
    if (!is_late(rail, now) || rail->phase == RAIL_PROVING)
        return;
    rail->first_witness = nanos_min(rail->first_witness, now);
    rail->last_witness = now;
}

void rail_health_on_pulse(rail_health *rail, nanos now, bool has_progressed, bool is_stuck)
{
    if (has_progressed) {
        restart_silence(rail, now);
        return;
    }
    rail->is_stuck = is_stuck;
    rail->must_ask = is_late(rail, now);
    rail->pulse_at = now + pulse_period(rail);
    nanos overdue_at = rail->silent_since + rail->timing.timeout;
    if (now < overdue_at)
        rail->pulse_at = nanos_min(rail->pulse_at, overdue_at);
}

void rail_health_on_carried(rail_health *rail)
{
    rail->has_carried = true;
}

void rail_health_on_loss(rail_health *rail, nanos now, bool is_certain)
{
    if (rail->is_trusted) {
        /* A silent loss is noticed a timeout late. */
        if (rail->has_returned && now - rail->trusted_since < STABLE_AFTER + rail->timing.timeout)
            count_up(&rail->flaps);
        else
            rail->flaps = 0;
        rail->failures = 2 * rail->flaps;
        rail->is_trusted = false;
        rail->loss = LOSS_SUSPECTED;
        rail->lost_at = now;
    } else if (rail->phase != RAIL_NO_WIRE) {
        count_up(&rail->failures);
    }
    if (is_certain && rail->loss == LOSS_SUSPECTED)
        rail->loss = LOSS_CERTAIN;
    if (rail->phase == RAIL_NO_WIRE)
        return;

    rail->attempt_at = now;
    enter(rail, RAIL_NO_WIRE, now);
    restart_silence(rail, NANOS_NEVER);
}

void rail_health_on_nic_up(rail_health *rail, nanos now, bool is_last)
{
    bool is_flapping = now - rail->nic_up_at < SECOND;
    rail->nic_up_at = now;
    if (rail->phase != RAIL_NO_WIRE || (is_flapping && !is_last))
        return;

    /* A dial that began while the NIC was down may be waiting to repeat its SYN. */
    rail->is_dialling = false;
    rail->failures = rail->has_worked ? 0 : 2;
    rail->timeouts = 0;
    rail->attempt_at = LONG_AGO;
}

/* ---- What to do ---- */

/* It grows, so that a path or a host that is slower than rail_timeout connects in the end. */
nanos rail_health_patience(const rail_health *rail)
{
    nanos first = nanos_min(nanos_max(rail->timing.timeout, PATIENCE_MIN), PATIENCE_MAX);
    return nanos_min(doubled(first, rail->timeouts / 4), PATIENCE_MAX);
}

static nanos dial_time(const rail_health *rail, bool is_last)
{
    if (rail->is_dialling || rail->phase != RAIL_NO_WIRE)
        return NANOS_NEVER;

    nanos limit = rail->has_worked ? BACKOFF_MAX : BACKOFF_MAX_UNPROVED;
    if (!rail->has_worked && rail->failures > HOPELESS_AFTER_FAILURES)
        limit = BACKOFF_HOPELESS;
    if (is_last)
        limit = nanos_min(limit, rail->timing.timeout);
    nanos backoff = nanos_min(doubled(FIRST_BACKOFF, rail->failures), limit);
    return rail->attempt_at + (rail->timing.gives_way ? backoff : backoff / 2);
}

static nanos trust_time(const rail_health *rail, bool is_last)
{
    if (rail->phase != RAIL_HELD)
        return NANOS_NEVER;
    if (is_last || rail->is_trusted || rail->flaps == 0)
        return rail->phase_since;
    nanos limit = rail->has_carried ? HOLD_MAX : HOLD_MAX_USELESS;
    return rail->phase_since + nanos_min(doubled(FIRST_HOLD, rail->flaps - 1), limit);
}

static nanos report_time(const rail_health *rail)
{
    if (rail->loss == LOSS_CERTAIN)
        return rail->lost_at;
    /* A refusal shows that the path works, and that the peer is gone. */
    if (rail->loss == LOSS_SUSPECTED && !rail->was_refused)
        return rail->lost_at + nanos_max(rail->timing.timeout, SUSPICION_MIN);
    return NANOS_NEVER;
}

static nanos proof_deadline(const rail_health *rail)
{
    if (rail->phase != RAIL_PROVING)
        return NANOS_NEVER;
    return rail->phase_since + nanos_max(PROOF_TIME, rail->timing.timeout);
}

/* Silence on every rail says more about the peer than about this rail. One answer elsewhere is not
 * enough either: a peer that wakes up has to answer on some rail first.
 *
 * A wire that retransmits in vain needs no witness. It is closed and redialled, since TCP's backoff
 * would outlast the outage. One whose bytes the peer's kernel confirms is kept: the peer is slow.
 */
static nanos death_time(const rail_health *rail)
{
    bool peer_answers = rail->last_witness >= rail->first_witness + rail->timing.timeout / 4;
    return rail->is_stuck || peer_answers ? rail->silent_since + rail->timing.timeout : NANOS_NEVER;
}

/* True if that is a return. */
static bool trust(rail_health *rail, nanos now)
{
    bool is_return = rail->loss == LOSS_REPORTED;
    if (!rail->is_trusted) {
        rail->trusted_since = now;
        rail->has_carried = false;
    }
    enter(rail, RAIL_UP, now);
    rail->is_trusted = true;
    rail->has_worked = true;
    rail->has_returned |= is_return;
    rail->loss = LOSS_NONE;
    rail->failures = 0;
    return is_return;
}

rail_step rail_health_step(rail_health *rail, nanos now, bool is_last)
{
    if (now >= report_time(rail)) {
        rail->loss = LOSS_REPORTED;
        return STEP_REPORT_LOSS;
    }
    if (now >= rail->pulse_at)
        return STEP_TAKE_PULSE;
    if (now >= death_time(rail))
        return STEP_GIVE_UP;
    if (now >= proof_deadline(rail)) {
        count_up(&rail->timeouts);
        return STEP_GIVE_UP;
    }
    /* The outage may have taken only the answer; then nothing is being retransmitted here yet. */
    if (rail->must_ask && !rail->has_asked_again) {
        rail->has_asked_again = true;
        return STEP_ASK_AGAIN;
    }
    if (rail->must_ask) {
        rail->must_ask = false;
        return STEP_ASK_OTHERS;
    }
    if (now >= trust_time(rail, is_last) && trust(rail, now))
        return STEP_REPORT_RETURN;
    if (now >= dial_time(rail, is_last)) {
        rail->is_dialling = true;
        rail->attempt_at = now;
        return STEP_DIAL;
    }
    return STEP_NONE;
}

nanos rail_health_alarm(const rail_health *rail, bool is_last)
{
    if (rail->must_ask)
        return rail->silent_since;
    nanos alarm = nanos_min(report_time(rail), rail->pulse_at);
    alarm = nanos_min(alarm, death_time(rail));
    alarm = nanos_min(alarm, proof_deadline(rail));
    alarm = nanos_min(alarm, trust_time(rail, is_last));
    return nanos_min(alarm, dial_time(rail, is_last));
}

/* One failure may be no more than both ends dialling at once. */
bool rail_health_is_undecided(const rail_health *rail)
{
    return !rail->has_worked && rail->failures < 2 && rail->timeouts == 0;
}

belay_rail_state rail_health_state(const rail_health *rail)
{
    if (rail->has_worked && rail->loss != LOSS_REPORTED)
        return BELAY_RAIL_UP;
    if (rail->phase == RAIL_HELD)
        return BELAY_RAIL_HELD_DOWN;
    return rail_health_is_undecided(rail) ? BELAY_RAIL_UNTRIED : BELAY_RAIL_DOWN;
}
