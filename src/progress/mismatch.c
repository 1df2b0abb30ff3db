#include "progress/mismatch.h"

#include <inttypes.h>
#include <stdio.h>

mismatch_verdict mismatch_blame(int odd, const op_signature *odd_posted, int other,
                                const op_signature *other_posted)
{
    mismatch_verdict made = {.blamed = odd};
    (void)snprintf(made.message, sizeof made.message, "rank %d posted %s, but rank %d posted %s",
                   odd, signature_describe(odd_posted).text, other,
                   signature_describe(other_posted).text);
    return made;
}

mismatch_verdict mismatch_judge_pair(const mismatch *found)
{
    const op_signature *own = &found->own;
    const op_signature *theirs = &found->theirs;
    mismatch_verdict made = found->rank < found->peer
                                ? mismatch_blame(found->peer, theirs, found->rank, own)
                                : mismatch_blame(found->rank, own, found->peer, theirs);
    if (signature_is_transfer(own) && signature_is_transfer(theirs))
        (void)snprintf(made.message, sizeof made.message,
                       "rank %d posted %s of %" PRIu64 " bytes, but the matching %s at rank %d is "
                       "of %" PRIu64 " bytes",
                       found->rank, signature_describe(own).text, signature_of_transfer(own).count,
                       own->kind == OP_SEND ? "receive" : "send", found->peer,
                       signature_of_transfer(theirs).count);
    return made;
}

/* ---- The referee ---- */

static void dismiss(abort_part *part, const belay_failure *failure)
{
    (void)failure;
    container_of(part, referee, part)->alert = NULL;
}

void referee_appoint(referee *referee, abort_scope *scope, loop_task *alert)
{
    *referee = (struct referee){.part.halt = dismiss, .alert = alert};
    abort_add(scope, &referee->part);
}

const mismatch *referee_case(const referee *referee)
{
    return atomic_load(&referee->has_case) ? &referee->found : NULL;
}

/* The scope's lock keeps the referee from leaving meanwhile. */
static bool refer(abort_scope *scope, const mismatch *found)
{
    referee *appointed = NULL;
    pthread_mutex_lock(&scope->lock);
    list_each (node, &scope->parts)
        if (container_of(node, abort_part, node)->halt == dismiss)
            appointed = container_of(node, referee, part.node);
    if (appointed && appointed->alert && !referee_case(appointed)) {
        appointed->found = *found;
        atomic_store(&appointed->has_case, true);
        loop_call(LOOP_CONTROL, appointed->alert);
    }
    pthread_mutex_unlock(&scope->lock);
    return appointed != NULL;
}

/* Other ranks know nothing of a pair's sends, receives and alltoallv counts, and keep no record of
 * what they have captured. */
static bool can_others_tell(const mismatch *found)
{
    op_signature sides[2] = {found->own, found->theirs};
    for (int i = 0; i < 2; i++) {
        if (signature_is_transfer(&sides[i]) || sides[i].is_captured)
            return false;
        sides[i] = signature_as_posted(&sides[i]);
    }
    return !signature_equal(&sides[0], &sides[1]);
}

void signature_fail_mismatch(abort_scope *scope, int rank, const op_signature *own, int peer,
                             const op_signature *theirs)
{
    mismatch found = {rank, peer, *own, *theirs};
    if (can_others_tell(&found) && refer(scope, &found))
        return;
    mismatch_verdict verdict = mismatch_judge_pair(&found);
    abort_fail(scope, BELAY_ERR_MISMATCH, verdict.blamed, "%s", verdict.message);
}
