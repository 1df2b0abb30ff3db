#include "nccl/group.h"

#include <stdlib.h>

#include "nccl/report.h"

typedef struct group {
    size_t depth;
    ncclResult_t refusal;
    call *calls;
    size_t call_count;
    errand *errands;
    size_t errand_count;
} group;

#define FIRST_CAPACITY 4

static _Thread_local group open_group;

/* The array with room for one more, or NULL. Its capacity doubles, so the count tells it. */
static void *with_room(void *items, size_t count, size_t item_bytes)
{
    bool is_full = count == 0 || (count >= FIRST_CAPACITY && (count & (count - 1)) == 0);
    return is_full ? reallocarray(items, count ? 2 * count : FIRST_CAPACITY, item_bytes) : items;
}

static bool is_error(ncclResult_t result)
{
    return result != ncclSuccess && result != ncclInProgress;
}

ncclResult_t group_note(ncclResult_t result)
{
    if (is_error(result) && open_group.depth && open_group.refusal == ncclSuccess)
        open_group.refusal = result;
    return result;
}

ncclResult_t group_post(const call *operation)
{
    group *own = &open_group;
    if (!own->depth)
        return call_post(operation);

    call *calls = with_room(own->calls, own->call_count, sizeof *calls);
    if (!calls)
        return group_note(report_refusal(ncclSystemError, "no memory for a group's operation"));
    own->calls = calls;
    calls[own->call_count++] = *operation;
    return ncclSuccess;
}

ncclResult_t group_finish(const errand *job)
{
    group *own = &open_group;
    errand *errands = own->depth ? with_room(own->errands, own->errand_count, sizeof *job) : NULL;
    /* Also if memory is short: it has been started, and must be finished. */
    if (!errands)
        return group_note(job->finish(job));

    own->errands = errands;
    errands[own->errand_count] = *job;
    /* The program's variable may be gone by the end. */
    errands[own->errand_count++].output = NULL;
    return ncclSuccess;
}

ncclResult_t errand_await(const errand *job)
{
    belay_status status =
        job->comm->plan.is_blocking ? belay_wait(job->token, BELAY_FOREVER) : BELAY_IN_PROGRESS;
    return comm_report_token(job->function, job->comm, status);
}

void group_begin(void)
{
    open_group.depth++;
}

ncclResult_t group_end(void)
{
    if (!open_group.depth)
        return report_refusal(ncclInvalidUsage, "ncclGroupEnd: this thread has started no group");
    if (--open_group.depth)
        return ncclSuccess;

    group ended = open_group;
    open_group = (group){0};
    ncclResult_t result = ended.refusal;
    if (result == ncclSuccess)
        result = call_post_group(ended.calls, ended.call_count);
    for (size_t i = 0; i < ended.errand_count; i++) {
        ncclResult_t outcome = ended.errands[i].finish(&ended.errands[i]);
        if (!is_error(result) && outcome != ncclSuccess)
            result = outcome;
    }
    free(ended.calls);
    free(ended.errands);
    return result;
}

ncclResult_t ncclGroupStart(void)
{
    group_begin();
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    return group_end();
}

ncclResult_t ncclGroupSimulateEnd(void *estimate)
{
    (void)estimate;
    group_note(report_refusal(ncclInvalidUsage, "%s: Belay does not estimate times", __func__));
    group_end();
    return ncclInvalidUsage;
}
