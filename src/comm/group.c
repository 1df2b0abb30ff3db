#include "comm/group.h"

#include <stdio.h>
#include <stdlib.h>

#include "comm/batch.h"
#include "comm/call.h"
#include "progress/callbacks.h"
#include "util/refusal.h"
#include "util/thread.h"

typedef struct member {
    belay_comm *comm;
    posted_op op;
    size_t depth; /* how many of the groups around it are still open */
} member;

struct group {
    request *outermost;
    request *innermost;
    size_t depth;
    member *members;
    size_t count;
    size_t capacity;
    belay_status refusal;
    char reason[FAILURE_MESSAGE_MAX];
};

static _Thread_local group *current;
/* Only for its destructor. */
static pthread_key_t exit_key;
static bool has_exit_key;

group *group_of_this_thread(void)
{
    return current;
}

bool group_keeps(belay_token token)
{
    return current && token_is_in_group(token, current->outermost);
}

belay_status group_keep(group *open, belay_comm *comm, const posted_op *op)
{
    if (open->count == open->capacity) {
        size_t capacity = open->capacity ? 2 * open->capacity : 8;
        member *members = reallocarray(open->members, capacity, sizeof *members);
        if (!members)
            return refuse(BELAY_ERR_NO_MEMORY, "no memory for one more operation in the group");
        open->members = members;
        open->capacity = capacity;
    }
    open->members[open->count++] = (member){comm, *op, open->depth};
    request_join(open->innermost, op->request);
    return BELAY_OK;
}

void group_spoil(group *open, belay_status refusal)
{
    if (open->refusal != BELAY_OK)
        return;
    open->refusal = refusal;
    (void)snprintf(open->reason, sizeof open->reason, "%s", refusal_reason());
}

/* ---- Posting ---- */

/* The members, sorted by communicator. Each array has room for all of them. */
typedef struct sorting {
    batch *batches; /* in the order in which the group first names their communicators */
    size_t batch_count;
    posted_op *ops;
    size_t op_count;
    posted_op *device_ops;
    const posted_op **entered;
    size_t device_count;
} sorting;

static bool has_batch(const sorting *sorted, const belay_comm *comm)
{
    for (size_t i = 0; i < sorted->batch_count; i++)
        if (sorted->batches[i].comm == comm)
            return true;
    return false;
}

static void add_batch(sorting *sorted, const group *open, belay_comm *comm)
{
    batch *made = &sorted->batches[sorted->batch_count++];
    *made = (batch){.comm = comm,
                    .ops = sorted->ops + sorted->op_count,
                    .device_ops = sorted->device_ops + sorted->device_count,
                    .entered = sorted->entered + sorted->device_count};
    for (size_t i = 0; i < open->count; i++) {
        if (open->members[i].comm != comm)
            continue;
        posted_op op = open->members[i].op;
        op.timeout = op.timeout ? op.timeout : comm->op_timeout;
        sorted->ops[sorted->op_count++] = op;
        made->count++;
        if (op.signature.on_stream) {
            sorted->device_ops[sorted->device_count++] = op;
            made->device_count++;
        }
    }
}

static belay_status sort_and_post(sorting *sorted, const group *open)
{
    belay_status status = BELAY_OK;
    for (size_t i = 0; i < open->count && status == BELAY_OK; i++) {
        belay_comm *comm = open->members[i].comm;
        if (has_batch(sorted, comm))
            continue;
        status = comm_enter(comm);
        if (status == BELAY_OK)
            add_batch(sorted, open, comm);
    }
    if (status == BELAY_OK)
        status = batch_post(sorted->batches, sorted->batch_count);
    for (size_t i = 0; i < sorted->batch_count; i++)
        comm_leave(sorted->batches[i].comm);
    return status;
}

static belay_status post_members(const group *open)
{
    if (open->count == 0)
        return BELAY_OK;

    sorting sorted = {.batches = reallocarray(NULL, open->count, sizeof(batch)),
                      .ops = reallocarray(NULL, open->count, sizeof(posted_op)),
                      .device_ops = reallocarray(NULL, open->count, sizeof(posted_op)),
                      .entered = reallocarray(NULL, open->count, sizeof(posted_op *))};
    belay_status status = sorted.batches && sorted.ops && sorted.device_ops && sorted.entered
                              ? sort_and_post(&sorted, open)
                              : refuse(BELAY_ERR_NO_MEMORY, "no memory to post the group");
    free(sorted.batches);
    free(sorted.ops);
    free(sorted.device_ops);
    free(sorted.entered);
    return status;
}

/* ---- Beginning and ending ---- */

static void fail_members(const group *open, belay_status status)
{
    for (size_t i = 0; i < open->count; i++) {
        free(open->members[i].op.extents);
        request_end(open->members[i].op.request, status);
    }
}

static void discard(group *open)
{
    current = NULL;
    pthread_setspecific(exit_key, NULL);
    free(open->members);
    free(open);
}

static void abandon_at_exit(void *arg)
{
    group *open = arg;
    fail_members(open, BELAY_ERR_INVALID);
    while (open->innermost)
        request_close_group(&open->innermost, NULL, NULL);
    discard(open);
}

/* Its tokens are the parent's. */
static void forget_in_child(void)
{
    static group *volatile inherited;
    inherited = current ? current : inherited;
    current = NULL;
    if (has_exit_key)
        pthread_setspecific(exit_key, NULL);
}

__attribute__((constructor)) static void watch_exits_and_forks(void)
{
    has_exit_key = pthread_key_create(&exit_key, abandon_at_exit) == 0;
    pthread_atfork(NULL, NULL, forget_in_child);
}

static group *new_group(void)
{
    group *made = calloc(1, sizeof *made);
    if (made && has_exit_key && pthread_setspecific(exit_key, made) == 0)
        return made;
    free(made);
    return NULL;
}

belay_status belay_group_begin(void)
{
    if (!current)
        current = new_group();
    group *open = current;
    request *level = open ? request_open_group(open->innermost) : NULL;
    if (!level) {
        belay_status status = refuse(BELAY_ERR_NO_MEMORY, "no memory for a group");
        if (open && open->depth == 0)
            discard(open);
        else if (open)
            group_spoil(open, status);
        return status;
    }

    if (open->depth++ == 0)
        open->outermost = level;
    open->innermost = level;
    return BELAY_OK;
}

static void leave_level(group *open, nanos timeout)
{
    for (size_t i = open->count; i > 0 && open->members[i - 1].depth == open->depth; i--) {
        member *each = &open->members[i - 1];
        each->depth--;
        if (each->op.timeout == 0)
            each->op.timeout = timeout;
    }
    open->depth--;
}

static belay_status end(group *open, const belay_opts *given, belay_token *token)
{
    belay_opts opts;
    belay_status status = call_read_opts(given, 0, &opts);
    /* An empty group may come before any communicator. */
    if (status == BELAY_OK && opts.on_done)
        status = callbacks_start();
    if (open->refusal != BELAY_OK)
        status = refuse(open->refusal, "a call in the group was refused: %s", open->reason);
    else if (status != BELAY_OK)
        group_spoil(open, status);
    leave_level(open, call_timeout(&opts, 0));

    if (open->depth == 0 && status == BELAY_OK)
        status = post_members(open);
    if (open->depth == 0 && status != BELAY_OK)
        fail_members(open, status);
    request_close_group(&open->innermost, status == BELAY_OK ? &opts : NULL, token);
    if (open->depth == 0)
        discard(open);
    return status == BELAY_OK ? BELAY_IN_PROGRESS : status;
}

belay_status belay_group_end(const belay_opts *opts, belay_token *token)
{
    if (!current)
        return call_return(refuse(BELAY_ERR_INVALID, "this thread has begun no group"), 0, token);

    belay_token issued = 0;
    int before = thread_forbid_cancel();
    belay_status status = end(current, opts, &issued);
    thread_restore_cancel(before);
    return call_return(status, issued, token);
}
