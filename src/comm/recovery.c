#include "comm/recovery.h"

#include "comm/assembly.h"
#include "comm/call.h"
#include "comm/group.h"
#include "util/refusal.h"
#include "util/thread.h"

/* ---- The turn ---- */

belay_status recovery_begin_call(belay_comm *comm, motion_topic topic)
{
    if (group_of_this_thread())
        return refuse(BELAY_ERR_INVALID,
                      "agree, shrink and grow cannot be part of a group; end the group first");
    belay_status status = comm_check_created(comm);
    if (status != BELAY_OK)
        return status;

    recovery *self = &comm->assembly->recovery;
    unsigned none = 0;
    if (!atomic_compare_exchange_strong(&self->topic, &none, topic))
        return refuse(BELAY_ERR_AGAIN, "an agree, shrink or grow is pending; wait for its token");
    atomic_store_explicit(&self->since, clock_now(), memory_order_relaxed);
    atomic_fetch_add_explicit(&self->calls, 1, memory_order_relaxed);
    return BELAY_OK;
}

void recovery_end_call(belay_comm *comm)
{
    atomic_store(&comm->assembly->recovery.topic, 0);
}

static bool is_out(const recovery *self)
{
    return self->council && agreement_standing(council_agreement(self->council)) != BELAY_OK;
}

/* Of the ranks that share a lobby, the lowest speaks for its joiners. */
static uint16_t count_joiners(const assembly *parts)
{
    const recovery *self = &parts->recovery;
    int waiting = self->lobby.hall ? lobby_count_waiting(self->lobby.hall) : 0;
    const uint64_t *out = agreement_out(council_agreement(self->council));
    int own = parts->roster.rank;
    for (int rank = 0; rank < own && waiting; rank++)
        if (!bits_has(out, rank) &&
            lobby_is_shared(self->lobby_signs[rank], self->lobby_signs[own]))
            waiting = 0;
    return (uint16_t)waiting;
}

agreement_call recovery_draft_call(const assembly *parts, motion_topic topic, nanos deadline)
{
    if (parts->recovery.lobby.hall && !is_out(&parts->recovery))
        lobby_set_shut(parts->recovery.lobby.hall, false);
    return (agreement_call){.topic = topic,
                            .has_failed = abort_failure(&parts->comm->scope) != NULL,
                            .joiners = count_joiners(parts),
                            .patience = agreement_patience(clock_now(), deadline),
                            .deadline = deadline};
}

/* ---- Agree ---- */

static void end_agree(assembly *parts, belay_status status)
{
    recovery *self = &parts->recovery;
    request *request = self->agree.request;
    self->agree.has_started = false;
    recovery_end_call(parts->comm);
    request_end(request, status);
}

static void review_agree(assembly *parts)
{
    recovery *self = &parts->recovery;
    const agreement *state = council_agreement(self->council);
    belay_status status = agreement_outcome(state);
    if (status == BELAY_IN_PROGRESS)
        return;

    const votes *sum = &agreement_decision(state)->votes;
    if (status == BELAY_OK && sum->topics != TOPIC_AGREE)
        status = BELAY_ERR_MISMATCH;
    if (status == BELAY_OK)
        *self->agree.result = (belay_agreement){sum->flags, sum->failed != 0, (int)sum->joiners};
    end_agree(parts, status);
}

static void start_agree(loop_task *task)
{
    assembly *parts = container_of(task, assembly, recovery.agree.start);
    recovery *self = &parts->recovery;
    if (!self->council) {
        end_agree(parts, BELAY_ERR_ABORTED);
        return;
    }
    agreement_call call =
        recovery_draft_call(parts, TOPIC_AGREE, self->since + self->agree.timeout);
    call.flags = self->agree.vote;
    self->agree.has_started = true;
    council_call(self->council, &call);
}

static belay_status agree(belay_comm *comm, uint64_t vote, belay_agreement *result,
                          const belay_opts *given, belay_token *token)
{
    if (!result)
        return refuse(BELAY_ERR_INVALID, "result is NULL");
    belay_opts opts;
    belay_status status = call_read_opts(given, 0, &opts);
    if (status == BELAY_OK)
        status = recovery_begin_call(comm, TOPIC_AGREE);
    if (status != BELAY_OK)
        return status;

    recovery *self = &comm->assembly->recovery;
    self->agree.request = request_new(&opts, NULL, &comm->bell, token);
    if (!self->agree.request) {
        recovery_end_call(comm);
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a token");
    }
    self->agree.result = result;
    self->agree.vote = vote;
    self->agree.timeout = call_timeout(&opts, comm->op_timeout);
    token_expect_soon(*token);
    loop_call(LOOP_CONTROL, &self->agree.start);
    return BELAY_IN_PROGRESS;
}

belay_status belay_comm_agree(belay_comm *comm, uint64_t vote, belay_agreement *result,
                              const belay_opts *opts, belay_token *token)
{
    belay_token issued = 0;
    belay_status status = comm_enter(comm);
    if (status == BELAY_OK) {
        int before = thread_forbid_cancel();
        status = agree(comm, vote, result, opts, &issued);
        comm_leave(comm);
        thread_restore_cancel(before);
    }
    return call_return(status, issued, token);
}

/* ---- Lifetime ---- */

/* Other communicators may hold it that will never grow, such as the children of a split. So it is
 * shut until one of them makes a call, or a new one comes. */
static void leave_lobby(recovery *self)
{
    if (self->lobby.hall && is_out(self))
        lobby_set_shut(self->lobby.hall, true);
    lobby_leave(&self->lobby);
}

static void review(void *arg)
{
    assembly *parts = arg;
    recovery *self = &parts->recovery;
    if (self->regroup)
        loop_call(LOOP_CONTROL, self->regroup);
    else if (is_out(self))
        leave_lobby(self);
    if (self->agree.has_started)
        review_agree(parts);
}

belay_status recovery_open_lobby(assembly *parts)
{
    settings *options = &parts->settings;
    const meeting_point *point = &parts->building.plan.point;
    root_location first = {0};
    if (options->rank == 0 && !point->has_id && point->root[0] &&
        root_parse(point->root, &first) == BELAY_OK)
        options->kept_port = first.board.port;
    /* A range of ports may have been counted out for a job that never recovers. */
    bool may_recover = parts->maker || options->members_file[0];
    return lobby_enter(&(lobby_plan){.key = options->key,
                                     .name = options->name,
                                     .root_port = options->kept_port,
                                     .wants_own_port = may_recover || !options->first_port,
                                     .first_port = options->first_port,
                                     .last_port = options->last_port,
                                     .peer_timeout = options->peer_timeout,
                                     .needs_device = parts->rank_without_gpu < 0},
                       &parts->recovery.lobby);
}

belay_status recovery_open_council(assembly *parts)
{
    recovery *self = &parts->recovery;
    self->agree.start.run = start_agree;
    self->council = council_open(&(council_plan){.scope = &parts->comm->scope,
                                                 .roster = &parts->roster,
                                                 .watchdog = parts->watchdog,
                                                 .needs_quorum = !parts->settings.has_no_quorum,
                                                 .review = review,
                                                 .arg = parts});
    return self->council ? BELAY_OK : refuse_errno("allocate the agreement");
}

bool recovery_drain(assembly *parts, bool is_urgent)
{
    recovery *self = &parts->recovery;
    unsigned topic = atomic_load(&self->topic);
    if (topic && (is_urgent || (topic == TOPIC_AGREE && abort_is_halted(&parts->comm->scope))))
        council_quit(self->council, BELAY_ERR_ABORTED);
    return !topic;
}

void recovery_leave(assembly *parts)
{
    recovery *self = &parts->recovery;
    leave_lobby(self);
    if (self->council)
        council_leave(self->council);
    self->leaving = self->council;
    self->council = NULL;
}

void recovery_close(assembly *parts)
{
    council_free(parts->recovery.leaving);
}
