#include "member/council.h"

#include <stdio.h>
#include <stdlib.h>

#include "member/ballot.h"
#include "watchdog/pledges.h"

_Static_assert(sizeof(message) + 2 * sizeof(motion) +
                       (VIEW_SETS + 2 * LOSS_REASONS) * (RANKS_MAX / 8) <=
                   RIDER_BYTES,
               "a report fits a note");

struct council {
    council_plan plan;
    rider rider;
    agreement *agreement;
    gossip *gossip;
    bool has_left;
};

static const struct {
    belay_status cause;
    const char *text;
} losses[LOSS_REASONS] = {
    [LOSS_GONE] = {BELAY_ERR_PEER_DEAD, "died or left"},
    [LOSS_SILENT] = {BELAY_ERR_PEER_SILENT, "was silent: it is stopped, hung or cut off"},
    [LOSS_LATE] = {BELAY_ERR_TIMEOUT, "had not called by the deadline"},
    [LOSS_BARRED] = {BELAY_ERR_EXCLUDED, "was excluded by a caller of shrink"},
};

belay_status loss_cause(loss_reason reason)
{
    return losses[reason].cause;
}

const char *loss_describe(loss_reason reason)
{
    return losses[reason].text;
}

void council_explain(const council *self, char *text, size_t capacity)
{
    belay_status standing = agreement_standing(self->agreement);
    const char *why = "left the agreement";
    if (standing == BELAY_ERR_EXCLUDED)
        why = "was left out: the others go on without it";
    else if (standing == BELAY_ERR_NO_QUORUM)
        why = "has no quorum: too few ranks can be reached, or have called";
    else if (standing == BELAY_ERR_SYSTEM)
        why = "ran short of memory or the like, and left the agreement";
    else if (standing == BELAY_ERR_TIMEOUT)
        why = "gave up on agree, shrink or grow at its deadline";
    snprintf(text, capacity, "%s %s",
             roster_describe(self->plan.roster, self->plan.roster->rank).text, why);
}

/* ---- The agreement's port ---- */

static void send_message(void *arg, int peer, const void *data, size_t bytes)
{
    const council *self = arg;
    watchdog_send(self->plan.watchdog, peer, data, bytes);
}

static void disown(void *arg, int peer)
{
    const council *self = arg;
    pledges_disown(watchdog_pledges(self->plan.watchdog), peer);
}

static void leave(void *arg)
{
    const council *self = arg;
    pledges_leave(watchdog_pledges(self->plan.watchdog));
}

/* ---- Failing the scope ---- */

static void fail_with_verdict(const council *self)
{
    const note *verdict = &self->gossip->verdict;
    abort_fail(self->plan.scope, (belay_status)verdict->verdict.cause, verdict->rank, "%s",
               verdict->verdict.message);
}

static void fail_for_quitting(const council *self, belay_status standing)
{
    int rank = self->plan.roster->rank;
    char text[FAILURE_MESSAGE_MAX];
    council_explain(self, text, sizeof text);
    /* To the peers this rank has merely left: its own status would be untrue of them. */
    if (!self->gossip->has_verdict) {
        gossip_blame(self->gossip, clock_now(), BELAY_ERR_PEER_DEAD, rank, "%s", text);
    } else if (standing != BELAY_ERR_EXCLUDED) {
        fail_with_verdict(self);
        return;
    }
    abort_fail(self->plan.scope, standing, rank, "%s", text);
}

static void fail_for_decision(const council *self, const motion *decided)
{
    const roster *roster = self->plan.roster;
    for (int rank = 0; rank < roster->size && !self->gossip->has_verdict; rank++) {
        loss_reason reason = motion_loss(decided, roster->size, rank);
        if (reason != LOSS_REASONS)
            gossip_blame(self->gossip, clock_now(),
                         reason == LOSS_BARRED ? BELAY_ERR_PEER_DEAD : loss_cause(reason), rank,
                         "%s %s", roster_describe(roster, rank).text, loss_describe(reason));
    }
    if (self->gossip->has_verdict)
        fail_with_verdict(self);
    else
        abort_fail(self->plan.scope, BELAY_ERR_ABORTED, -1, "it has failed at another rank");
}

/* ---- The rider ---- */

static council *council_of(rider *passenger)
{
    return container_of(passenger, council, rider);
}

static bool heard(rider *passenger, int peer, const void *data, size_t bytes, nanos now)
{
    loops_stay_alert();
    return agreement_receive(council_of(passenger)->agreement, peer, data, bytes, now);
}

static void connected(rider *passenger, int peer)
{
    agreement_note_connection(council_of(passenger)->agreement, peer);
}

static void proved(rider *passenger, int peer)
{
    agreement_note_proof(council_of(passenger)->agreement, peer);
}

static void disowned(rider *passenger)
{
    agreement_note_disowned(council_of(passenger)->agreement);
}

static void starved(rider *passenger)
{
    agreement *state = council_of(passenger)->agreement;
    if (state->is_used)
        agreement_quit(state, BELAY_ERR_SYSTEM);
}

static nanos tick(rider *passenger, nanos now)
{
    return agreement_tick(council_of(passenger)->agreement, now);
}

static void flushed(rider *passenger)
{
    const council *self = council_of(passenger);
    if (self->has_left)
        return;
    belay_status standing = agreement_standing(self->agreement);
    const motion *decided = agreement_decision(self->agreement);
    bool is_running = !abort_is_halted(self->plan.scope);
    if (is_running && standing != BELAY_OK)
        fail_for_quitting(self, standing);
    else if (is_running && decided->votes.failed)
        fail_for_decision(self, decided);
    self->plan.review(self->plan.arg);
}

council *council_open(const council_plan *plan)
{
    council *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (council){.plan = *plan,
                      .rider = {heard, connected, proved, disowned, starved, tick, flushed},
                      .gossip = watchdog_gossip(plan->watchdog)};
    agreement_port port = {.send = send_message, .disown = disown, .leave = leave, .arg = self};
    self->agreement = agreement_new(self->gossip, &port, plan->needs_quorum);
    if (!self->agreement) {
        free(self);
        return NULL;
    }
    watchdog_carry(plan->watchdog, &self->rider);
    return self;
}

void council_leave(council *self)
{
    self->has_left = true;
    /* If nobody has used it, the goodbye says all. */
    if (self->agreement->is_used)
        agreement_quit(self->agreement, BELAY_ERR_ABORTED);
    else
        watchdog_carry(self->plan.watchdog, NULL);
}

void council_free(council *self)
{
    if (self)
        agreement_free(self->agreement);
    free(self);
}

void council_call(council *self, const agreement_call *call)
{
    loops_stay_alert();
    agreement_start(self->agreement, call);
    watchdog_attend(self->plan.watchdog);
}

void council_quit(council *self, belay_status status)
{
    agreement_quit(self->agreement, status);
    watchdog_attend(self->plan.watchdog);
}

const agreement *council_agreement(const council *self)
{
    return self->agreement;
}
