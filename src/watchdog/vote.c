#include "watchdog/vote.h"

#include "watchdog/diagnosis.h"

static uint64_t voters_of(const ballots *cast)
{
    uint64_t voters = 0;
    for (int i = 0; i < CAMPS_MAX; i++)
        voters |= cast->camps[i].ranks;
    return voters;
}

/* The earliest collective that is in dispute is the one to vote on: the later follow from it. */
static void open_on(vote *vote, uint32_t number, nanos now)
{
    if (vote->is_open && (int32_t)(number - (uint32_t)vote->cast.number) >= 0)
        return;
    if (!vote->is_open)
        vote->opened_at = now;
    vote->is_open = vote->has_news = true;
    vote->cast = (ballots){.number = number};
}

static void count(vote *vote, uint64_t ranks, const op_signature *posted)
{
    ranks &= ~voters_of(&vote->cast);
    if (!ranks || posted->number != vote->cast.number)
        return;

    for (camp *each = vote->cast.camps; each < vote->cast.camps + CAMPS_MAX; each++) {
        if (each->ranks && !signature_equal(&each->posted, posted))
            continue;
        *each = (camp){each->ranks | ranks, *posted};
        vote->has_news = true;
        return;
    }
}

void vote_take_finding(vote *vote, const mismatch *found, nanos now)
{
    if (vote->has_finding)
        return;
    vote->has_finding = true;
    vote->finding = *found;

    op_signature own = signature_as_posted(&found->own);
    op_signature theirs = signature_as_posted(&found->theirs);
    open_on(vote, own.number, now);
    open_on(vote, theirs.number, now);
    count(vote, rank_bit(found->rank), &own);
    count(vote, rank_bit(found->peer), &theirs);
}

void vote_take_ballots(vote *vote, const ballots *cast, nanos now)
{
    open_on(vote, (uint32_t)cast->number, now);
    for (int i = 0; i < CAMPS_MAX; i++)
        count(vote, cast->camps[i].ranks, &cast->camps[i].posted);
}

static void cast_own(vote *vote, const gossip *gossip)
{
    uint64_t posted = gossip->work.posted;
    uint64_t number = posted + (uint64_t)(int32_t)(uint32_t)(vote->cast.number - posted);
    op_signature own;
    if (gossip->port.recall(gossip->port.arg, number, &own))
        count(vote, rank_bit(gossip->roster->rank), &own);
}

/* ---- Concluding ---- */

static int size_of(const camp *camp)
{
    return __builtin_popcountll(camp->ranks);
}

static int lowest_of(uint64_t ranks)
{
    return __builtin_ctzll(ranks);
}

/* The largest; of equals, the one with the lowest rank. */
static const camp *leading_camp(const ballots *cast)
{
    const camp *leader = &cast->camps[0];
    for (const camp *each = leader + 1; each < cast->camps + CAMPS_MAX && each->ranks; each++)
        if (size_of(each) > size_of(leader) ||
            (size_of(each) == size_of(leader) && lowest_of(each->ranks) < lowest_of(leader->ranks)))
            leader = each;
    return leader;
}

static bool shows_difference(const ballots *cast)
{
    return cast->camps[1].ranks != 0;
}

static mismatch_verdict verdict_of(const vote *vote)
{
    const ballots *cast = &vote->cast;
    if (!shows_difference(cast))
        return mismatch_judge_pair(&vote->finding);

    const camp *leader = leading_camp(cast);
    int odd = lowest_of(voters_of(cast) & ~leader->ranks);
    const camp *other = cast->camps;
    while (!(other->ranks & rank_bit(odd)))
        other++;
    return mismatch_blame(odd, &other->posted, lowest_of(leader->ranks), &leader->posted);
}

static bool is_decided(const ballots *cast, const gossip *gossip)
{
    int size = gossip->roster->size;
    if (shows_difference(cast) && 2 * size_of(leading_camp(cast)) > size)
        return true;

    uint64_t voters = voters_of(cast);
    for (int rank = 0; rank < size; rank++)
        if (gossip_is_present(gossip, rank) && !(voters & rank_bit(rank)))
            return false;
    return true;
}

/* Before a stalled operation's deadline or peer_timeout gives a worse reason. */
static nanos closing_time(const vote *vote, const gossip *gossip)
{
    const workload *work = &gossip->work;
    nanos deadline = NANOS_NEVER;
    for (int queue = 0; queue < COLLECTIVE_QUEUES; queue++)
        if (work->has_head[queue])
            deadline = nanos_min(deadline, work->heads[queue].deadline);
    for (int i = 0; i < work->other_count; i++)
        deadline = nanos_min(deadline, work->others[i].deadline);
    return nanos_min(vote->opened_at + nanos_min(VOTE_TIME, gossip->peer_timeout / 2),
                     deadline + SURVEY_ANSWER_TIME);
}

nanos vote_judge(vote *vote, gossip *gossip, nanos now)
{
    if (!vote->is_open || gossip->has_verdict)
        return NANOS_NEVER;

    cast_own(vote, gossip);
    bool knows_of_one = vote->has_finding || shows_difference(&vote->cast);
    nanos closes_at = knows_of_one ? closing_time(vote, gossip) : NANOS_NEVER;
    if (knows_of_one && gossip_may_judge(gossip) &&
        (now >= closes_at || is_decided(&vote->cast, gossip))) {
        mismatch_verdict verdict = verdict_of(vote);
        gossip_blame(gossip, now, BELAY_ERR_MISMATCH, verdict.blamed, "%s", verdict.message);
    } else if (vote->has_news) {
        gossip_spread(gossip, &(note){.kind = NOTE_BALLOTS, .ballots = vote->cast}, -1);
    }
    vote->has_news = false;
    return closes_at;
}
