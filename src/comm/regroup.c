/* belay_comm_shrink and belay_comm_grow, which differ only in what they ask for.
 *
 * The parent's ranks decide who goes on, build the child like any communicator at a root that its
 * rank 0 has offered, and decide again on whether all have built it. Without that second decision
 * some could be running the child while others waited for them in the parent. If it says no, they
 * clear the child and start over. */
#include <stdio.h>
#include <stdlib.h>

#include "comm/attempt.h"
#include "comm/call.h"
#include "comm/halt.h"
#include "member/timer.h"
#include "util/refusal.h"
#include "util/thread.h"

/* The token may end this long after its deadline, since building only begins once the late have
 * been given up on. */
#define DEADLINE_GRACE (50 * MILLISECOND)
/* With more time left than this, an attempt gets half of it, so that there can be another. */
#define SHARED_TIME_MIN SECOND
/* A joiner that cannot reach the others must not hold them up for long, or again and again. */
#define JOINER_TIME_MAX (30 * SECOND)
#define JOINER_ATTEMPTS_MAX 2

typedef enum regroup_phase {
    PHASE_NEW,
    PHASE_DECIDING,
    PHASE_BUILDING,
    PHASE_COMMITTING,
    PHASE_CLEARING
} regroup_phase;

typedef struct regroup {
    belay_comm *parent;
    belay_comm *child;
    motion_topic topic;
    int max_new;
    uint64_t excluded; /* bits 1 << rank */
    nanos patience;
    nanos deadline;

    regroup_phase phase;
    int attempts;
    int invited;
    bool has_id;
    belay_unique_id id;
    membership group;
    timer step;
} regroup;

static recovery *recovery_of(const regroup *job)
{
    return &job->parent->assembly->recovery;
}

static const agreement *agreement_of(const regroup *job)
{
    return council_agreement(recovery_of(job)->council);
}

static const char *name_of(const regroup *job)
{
    return job->topic == TOPIC_GROW ? "grow" : "shrink";
}

/* ---- Ending ---- */

static void withdraw_offers(regroup *job, bool are_admitted)
{
    if (job->has_id)
        unique_id_discard(&job->id);
    job->has_id = false;
    if (job->invited)
        lobby_conclude(recovery_of(job)->lobby.hall, &job->step.task, are_admitted);
    job->invited = 0;
}

/* The parent takes another call from here on, which comes before the token's end. */
static void leave_parent(regroup *job, bool are_admitted)
{
    withdraw_offers(job, are_admitted);
    recovery_of(job)->regroup = NULL;
    recovery_end_call(job->parent);
}

static void free_job(regroup *job)
{
    attempt_let_go(job->child);
    timer_cancel(&job->step);
    free(job);
}

/* The others would wait for this rank in vain, so it also leaves the parent's agreement. */
static void give_up(regroup *job, belay_status cause, const char *reason)
{
    council *council = recovery_of(job)->council;
    if (council)
        council_quit(council, cause);
    leave_parent(job, false);
    attempt_fail(job->child, cause, -1, "%s failed: %s", name_of(job), reason);
    free_job(job);
}

static void give_up_as_told(regroup *job)
{
    char reason[FAILURE_MESSAGE_MAX];
    council_explain(recovery_of(job)->council, reason, sizeof reason);
    give_up(job, agreement_standing(agreement_of(job)), reason);
}

/* ---- Deciding ---- */

static void call_parent(regroup *job, agreement_call *call, regroup_phase phase)
{
    /* The first call's patience covers the users' delays; later ones get some for the building. */
    call->patience =
        job->phase == PHASE_NEW ? job->patience : nanos_max(call->patience, job->patience);
    job->phase = phase;
    council_call(recovery_of(job)->council, call);
}

static void decide(regroup *job)
{
    const assembly *parts = job->parent->assembly;
    const settings *options = &parts->settings;
    int exclude[RANKS_MAX];
    agreement_call call = recovery_draft_call(parts, job->topic, job->deadline);
    call.max_new = job->attempts < JOINER_ATTEMPTS_MAX ? (uint32_t)job->max_new : 0;
    call.exclude = exclude;
    for (int rank = 0; rank < options->size; rank++)
        if (bits_has(&job->excluded, rank))
            exclude[call.exclude_count++] = rank;

    uint64_t out = job->excluded | *agreement_out(agreement_of(job));
    if (bits_first_outside(&out, 0, options->size) == options->rank) {
        if (unique_id_make_on(&options->key, &parts->roster.cards[options->rank].nics,
                              options->first_port, options->last_port, &job->id) != BELAY_OK) {
            give_up(job, BELAY_ERR_SYSTEM, refusal_reason());
            return;
        }
        job->has_id = true;
        call.id = &job->id;
    }
    call_parent(job, &call, PHASE_DECIDING);
}

/* ---- Building ---- */

static nanos time_to_build(const regroup *job)
{
    nanos left = job->deadline + DEADLINE_GRACE - clock_now();
    nanos share = left >= SHARED_TIME_MIN ? left / 2 : left;
    return job->group.size > job->group.old_count ? nanos_min(share, JOINER_TIME_MAX) : share;
}

static void build(regroup *job, const belay_unique_id *id)
{
    const membership *group = &job->group;
    int own = job->parent->rank;
    int rank = 0;
    while (group->origins[rank] != own)
        rank++;

    invitation card = {.timeout = nanos_max(time_to_build(job), 0), .id = *id, .group = *group};
    for (card.rank = group->old_count; card.rank < group->size; card.rank++) {
        if (group->origins[card.rank] != own)
            continue;
        job->invited++;
        lobby_invite(recovery_of(job)->lobby.hall, &card, &job->step.task);
    }
    job->attempts++;
    job->phase = PHASE_BUILDING;
    attempt_start(job->child, group, rank, id, card.timeout);
    timer_poke(&job->step);
}

static void take_decision(regroup *job)
{
    const motion *decided = agreement_decision(agreement_of(job));
    if (decided->votes.topics != job->topic) {
        leave_parent(job, false);
        attempt_fail(job->child, BELAY_ERR_MISMATCH, -1,
                     "%s failed: other ranks made another of the calls agree, shrink and grow",
                     name_of(job));
        free_job(job);
        return;
    }
    membership_derive(&job->parent->assembly->roster, job->parent->slots, decided, &job->group);
    if (decided->votes.host == job->group.origins[0]) {
        build(job, &decided->votes.id);
        return;
    }
    /* The new rank 0 had called before it knew that it would be that. */
    withdraw_offers(job, false);
    decide(job);
}

static bool has_lost_a_member(const regroup *job, const uint64_t *out)
{
    for (int rank = 0; rank < job->group.old_count; rank++)
        if (bits_has(out, job->group.origins[rank]))
            return true;
    return false;
}

static void watch_building(regroup *job)
{
    abort_scope *scope = &job->child->scope;
    /* The rendezvous would wait for one that has not arrived, or hangs. */
    if (has_lost_a_member(job, agreement_out(agreement_of(job))) ||
        lobby_count_invited(recovery_of(job)->lobby.hall, &job->step.task) < job->invited)
        abort_fail(scope, BELAY_ERR_PEER_DEAD, -1, "a rank was lost during %s", name_of(job));

    const belay_failure *own_fault = attempt_own_fault(job->child);
    if (own_fault) {
        give_up(job, own_fault->cause, own_fault->message);
    } else if (abort_is_halted(scope) || attempt_is_built(job->child)) {
        agreement_call call = recovery_draft_call(job->parent->assembly, TOPIC_COMMIT,
                                                  job->deadline + DEADLINE_GRACE);
        call.flags = !abort_is_halted(scope);
        call_parent(job, &call, PHASE_COMMITTING);
    }
}

static void take_commitment(regroup *job)
{
    const motion *decided = agreement_decision(agreement_of(job));
    uint64_t lost = 0;
    motion_list_losses(decided, job->parent->size, &lost);
    if (decided->votes.flags && !has_lost_a_member(job, &lost)) {
        leave_parent(job, true);
        attempt_commit(job->child);
        free_job(job);
        return;
    }
    withdraw_offers(job, false);
    job->phase = PHASE_CLEARING;
    attempt_clear(job->child);
}

static void step(loop_task *task)
{
    regroup *job = container_of(task, regroup, step.task);
    if (attempt_is_settled(job->child) || !recovery_of(job)->council) {
        give_up(job, BELAY_ERR_ABORTED, "the communicator was destroyed");
        return;
    }
    recovery_of(job)->regroup = task;
    timer_set(&job->step, job->deadline + DEADLINE_GRACE);

    bool has_decision = agreement_outcome(agreement_of(job)) == BELAY_OK;
    if (job->phase == PHASE_COMMITTING && has_decision)
        take_commitment(job);
    else if (agreement_standing(agreement_of(job)) != BELAY_OK)
        give_up_as_told(job);
    else if (clock_now() >= job->deadline + DEADLINE_GRACE)
        give_up(job, BELAY_ERR_TIMEOUT, "the new communicator was not built by the deadline");
    else if (job->phase == PHASE_DECIDING && has_decision)
        take_decision(job);
    else if (job->phase == PHASE_BUILDING)
        watch_building(job);
    else if (job->phase == PHASE_NEW ||
             (job->phase == PHASE_CLEARING && !attempt_is_clearing(job->child)))
        decide(job);
}

/* ---- The calls ---- */

static belay_status post(const regroup *wish, const belay_opts *opts, belay_comm **child,
                         belay_token *token)
{
    const assembly *parts = wish->parent->assembly;
    regroup *job = malloc(sizeof *job);
    if (!job)
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a %s", name_of(wish));
    *job = *wish;
    belay_status status = attempt_new(&parts->settings, opts, &job->step.task, &job->child, token);
    if (status != BELAY_OK) {
        free(job);
        return status;
    }

    nanos now = clock_now();
    job->deadline = now + call_timeout(opts, parts->settings.init_timeout);
    job->patience = agreement_patience(now, job->deadline);
    job->child->lineage.parent = job->parent;
    if (job->topic == TOPIC_SHRINK || abort_failure(&job->parent->scope))
        halt_release_stream(parts);

    belay_comm *made = job->child;
    *child = made;
    timer_init(&job->step, step);
    timer_poke(&job->step);
    comm_publish(made);
    return BELAY_IN_PROGRESS;
}

static belay_status read_exclusions(const int *exclude, int count, regroup *wish)
{
    if (count < 0)
        return refuse(BELAY_ERR_INVALID, "n_exclude: %d is negative", count);
    if (count > 0 && !exclude)
        return refuse(BELAY_ERR_INVALID, "exclude is NULL, but n_exclude is %d", count);
    for (int i = 0; i < count; i++) {
        if (exclude[i] < 0 || exclude[i] >= wish->parent->size)
            return refuse(BELAY_ERR_INVALID, "exclude[%d]: %d is no rank of a group of %d", i,
                          exclude[i], wish->parent->size);
        bits_add(&wish->excluded, exclude[i]);
    }
    return BELAY_OK;
}

static belay_status check_and_post(regroup *wish, const int *exclude, int count, belay_comm **child,
                                   const belay_opts *given, belay_token *token)
{
    if (wish->max_new < 0)
        return refuse(BELAY_ERR_INVALID, "max_new: %d is negative", wish->max_new);
    belay_opts opts;
    belay_status status = call_read_opts(given, 0, &opts);
    if (status == BELAY_OK)
        status = recovery_begin_call(wish->parent, wish->topic);
    if (status != BELAY_OK)
        return status;

    status = read_exclusions(exclude, count, wish);
    if (status == BELAY_OK)
        status = post(wish, &opts, child, token);
    if (status != BELAY_IN_PROGRESS)
        recovery_end_call(wish->parent);
    return status;
}

static belay_status enter_and_post(regroup *wish, const int *exclude, int count, belay_comm **child,
                                   const belay_opts *opts, belay_token *token)
{
    if (!child)
        return call_return(refuse(BELAY_ERR_INVALID, "%s is NULL",
                                  wish->topic == TOPIC_GROW ? "grown" : "survivors"),
                           0, token);
    *child = NULL;

    belay_token issued = 0;
    belay_status status = comm_enter(wish->parent);
    if (status == BELAY_OK) {
        int before = thread_forbid_cancel();
        status = check_and_post(wish, exclude, count, child, opts, &issued);
        comm_leave(wish->parent);
        thread_restore_cancel(before);
    }
    return call_return(status, issued, token);
}

belay_status belay_comm_shrink(belay_comm *comm, const int *exclude, int n_exclude,
                               belay_comm **survivors, const belay_opts *opts, belay_token *token)
{
    regroup wish = {.parent = comm, .topic = TOPIC_SHRINK};
    return enter_and_post(&wish, exclude, n_exclude, survivors, opts, token);
}

belay_status belay_comm_grow(belay_comm *comm, int max_new, belay_comm **grown,
                             const belay_opts *opts, belay_token *token)
{
    regroup wish = {.parent = comm, .topic = TOPIC_GROW, .max_new = max_new};
    return enter_and_post(&wish, NULL, 0, grown, opts, token);
}
