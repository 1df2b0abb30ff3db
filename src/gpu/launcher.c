#include "gpu/launcher.h"

#include "util/refusal.h"

/* CUDA's launch queue blocks at about 1,020 entries. */
#define QUEUE_ENTRIES_MAX 768
/* Joining another stream takes two events and two waits. */
#define JOIN_ENTRIES 4
/* Another thread's launch takes microseconds, unless it is blocked inside CUDA. */
#define TURN_PATIENCE (50 * MILLISECOND)

/* ---- Beginning ---- */

static bool take_turn(launcher *launcher)
{
    if (pthread_mutex_trylock(&launcher->turn) != 0) {
        struct timespec limit;
        clock_gettime(CLOCK_REALTIME, &limit);
        limit.tv_sec += (limit.tv_nsec + TURN_PATIENCE) / SECOND;
        limit.tv_nsec = (limit.tv_nsec + TURN_PATIENCE) % SECOND;
        if (pthread_mutex_timedlock(&launcher->turn, &limit) != 0)
            return false;
    }
    return true;
}

/* Not for the whole turn: a group has the turns of several GPUs at once. */
static bool enter_context(const launcher *launcher)
{
    CUcontext current = NULL;
    CUcontext wanted = launcher->tracker->device->context;
    cuda.cuCtxGetCurrent(&current);
    return current != wanted && cuda.cuCtxPushCurrent(wanted) == CUDA_SUCCESS;
}

static void leave_context(bool has_pushed)
{
    CUcontext popped;
    if (has_pushed)
        cuda.cuCtxPopCurrent(&popped);
}

/* Is this the first operation on a stream other than the batch's own? */
static bool brings_a_stream(const launcher *launcher, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (launcher->ops[i].stream == launcher->ops[index].stream)
            return false;
    return index > 0;
}

static belay_status check_streams(launcher *launcher, size_t *entries)
{
    belay_status status =
        order_look_up(&launcher->order, launcher->ops[0].stream, &launcher->stream);
    for (size_t i = 1; i < launcher->op_count && status == BELAY_OK; i++) {
        if (!brings_a_stream(launcher, i))
            continue;
        stream_ref other;
        *entries += JOIN_ENTRIES;
        status = order_look_up(&launcher->order, launcher->ops[i].stream, &other);
        if (status == BELAY_OK && other.capture != launcher->stream.capture)
            return refuse(BELAY_ERR_INVALID, "opts.stream: a group's streams on one communicator "
                                             "must all be in the same capture, or in none");
    }
    return status;
}

static belay_status claim_entries(launcher *launcher, size_t entries)
{
    tracker *tracker = launcher->tracker;
    batch *batch = &launcher->batch;
    batch->parts[batch->count - 1].launch->entries = (int)entries;
    /* A communicator with nothing queued may always post, or a stuck one would stop the others. */
    if (atomic_fetch_add(&tracker->device->queue_entries, (int)entries) + (int)entries <=
            QUEUE_ENTRIES_MAX ||
        !tracker_has_pending(tracker))
        return BELAY_OK;
    batch_drop(batch, 0);
    return refuse(BELAY_ERR_AGAIN, "the launch queue of GPU %d is as full as Belay lets it get",
                  tracker->device->ordinal);
}

belay_status launcher_begin(launcher *launcher, const posted_op *ops, size_t count)
{
    if (!take_turn(launcher))
        return refuse(BELAY_ERR_AGAIN, "another thread's launch on this communicator is blocked");
    launcher->ops = ops;
    launcher->op_count = count;

    size_t entries = 0;
    bool has_pushed = enter_context(launcher);
    belay_status status = check_streams(launcher, &entries);
    leave_context(has_pushed);

    bool is_captured = launcher->stream.capture;
    if (status == BELAY_OK)
        status = batch_plan(&launcher->batch, &launcher->planner, launcher->tracker,
                            is_captured ? NULL : launcher->copier, ops, count);
    if (status == BELAY_OK && !is_captured)
        status = claim_entries(launcher, entries + launcher->batch.entries);
    if (status != BELAY_OK)
        pthread_mutex_unlock(&launcher->turn);
    return status;
}

void launcher_cancel(launcher *launcher)
{
    batch_drop(&launcher->batch, 0);
    pthread_mutex_unlock(&launcher->turn);
}

/* ---- Numbering ---- */

static void number_captured(launcher *launcher, batch_part *part)
{
    launch *launch = part->launch;
    collective_work *works = arguments_collectives(part->header);
    for (size_t i = 0; i < part->header->collective_count; i++) {
        works[i].signature.is_captured = 1;
        works[i].signature.number = launcher->captured_collectives++;
    }

    launch->replay =
        (replay){.signature = part->header->collective_count ? works[0].signature
                                                             : launch->ops[0]->signature,
                 .timeout = NANOS_NEVER};
    launch->replay.signature.is_captured = 1;
    for (size_t i = 0; i < launch->op_count; i++)
        launch->replay.timeout = nanos_min(launch->replay.timeout, launch->ops[i]->timeout);
    launch->op_count = 0;
}

static void number_entered(const launcher *launcher, batch_part *part,
                           const posted_op *const *entered)
{
    launch *launch = part->launch;
    collective_work *work = arguments_collectives(part->header);
    for (size_t i = 0; i < launch->op_count; i++) {
        launch->ops[i] = entered[launch->ops[i] - launcher->ops];
        if (signature_is_collective(&launch->ops[i]->signature))
            work++->signature = launch->ops[i]->signature;
    }
    one_sided_note_posted(launch, part->header);
}

void launcher_note_posted(launcher *launcher, const posted_op *const *entered, nanos now)
{
    for (size_t i = 0; i < launcher->batch.count; i++) {
        batch_part *part = &launcher->batch.parts[i];
        part->header->context.cell = part->launch->cell;
        part->header->context.is_captured = !entered;
        if (entered)
            number_entered(launcher, part, entered);
        else
            number_captured(launcher, part);
        tracker_follow(launcher->tracker, part->launch, !entered, now);
    }
}

/* ---- Launching ---- */

static int channel_at(const launch_header *header, int index)
{
    if (index == header->channel_count)
        return COLLECTIVE_CHANNEL;
    const channel_work *channels = arguments_at(header, header->channels);
    return TRANSFER_CHANNEL(channels[index].peer, channels[index].is_send);
}

static void CUDA_CB forget_captured(void *launch)
{
    tracker_drop(launch);
}

/* Keeps the launch, and so the communicator's memory, for as long as the graph or a copy lives. */
static CUresult give_to_graph(launch *launch, CUgraph graph, bool *is_given)
{
    CUuserObject object;
    CUresult result = cuda.cuUserObjectCreate(&object, launch, forget_captured, 1,
                                              CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (result != CUDA_SUCCESS)
        return result;
    *is_given = true;
    result = cuda.cuGraphRetainUserObject(graph, object, 1, 0);
    cuda.cuUserObjectRelease(object, 1);
    return result;
}

/* *is_given: the launch is now for the tracker, or for the graph, to drop. */
static CUresult launch_part(launcher *launcher, const batch_part *part, const stream_ref *stream,
                            bool *is_given)
{
    /* Once it has finished, the launch may be reused at any moment. */
    const uint32_t run = part->launch->run;
    const launch_header *header = part->header;
    const int channels = header->channel_count + (header->collective_count > 0);
    CUresult result =
        stream->capture ? give_to_graph(part->launch, stream->graph, is_given) : CUDA_SUCCESS;
    for (int i = 0; i < channels && result == CUDA_SUCCESS; i++)
        result = order_before(&launcher->order, stream, channel_at(header, i));

    if (result == CUDA_SUCCESS && part->by_copy_engine)
        result = copy_engine_enqueue(launcher->copier, part->header, run, stream->handle, is_given);
    else if (result == CUDA_SUCCESS && header->one_sided.count)
        result = one_sided_enqueue(&launcher->tracker->device->kernels, part->header, part->shape,
                                   run, stream->handle, is_given);
    else if (result == CUDA_SUCCESS)
        result = kernel_set_launch(&launcher->tracker->device->kernels, header, part->shape,
                                   stream->handle, true);
    *is_given |= result == CUDA_SUCCESS;

    for (int i = 0; i < channels && result == CUDA_SUCCESS; i++)
        result =
            order_after(&launcher->order, stream, channel_at(header, i), header->context.cell, run);
    return result;
}

static CUresult join_streams(launcher *launcher, bool is_after)
{
    CUstream own = launcher->stream.handle;
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 1; i < launcher->op_count && result == CUDA_SUCCESS; i++) {
        CUstream other = launcher->ops[i].stream;
        if (brings_a_stream(launcher, i))
            result = order_join(&launcher->order, is_after ? own : other, is_after ? other : own);
    }
    return result;
}

static CUresult launch_parts(launcher *launcher, size_t *given)
{
    const batch *batch = &launcher->batch;
    const stream_ref *stream = &launcher->stream;
    const bool forks = batch->forks;
    CUresult result = join_streams(launcher, false);
    if (forks && result == CUDA_SUCCESS)
        result = order_join(&launcher->order, stream->handle, launcher->aside.handle);

    for (size_t i = 0; i < batch->count && result == CUDA_SUCCESS; i++) {
        const batch_part *part = &batch->parts[i];
        bool is_given = false;
        result =
            launch_part(launcher, part, part->runs_aside ? &launcher->aside : stream, &is_given);
        *given += is_given;
    }

    if (forks && result == CUDA_SUCCESS)
        result = order_join(&launcher->order, launcher->aside.handle, stream->handle);
    return result == CUDA_SUCCESS ? join_streams(launcher, true) : result;
}

void launcher_launch(launcher *launcher)
{
    tracker *tracker = launcher->tracker;
    size_t given = 0;
    bool has_pushed = enter_context(launcher);
    CUresult result = launch_parts(launcher, &given);
    leave_context(has_pushed);
    if (result != CUDA_SUCCESS)
        abort_fail(tracker->scope, BELAY_ERR_DEVICE, tracker->rank,
                   "rank %d cannot launch its %s: %s", tracker->rank,
                   signature_kind_name(&launcher->ops[0].signature), driver_error_text(result));
    batch_drop(&launcher->batch, given);
    pthread_mutex_unlock(&launcher->turn);
}

void launcher_free(launcher *launcher)
{
    if (launcher->aside.handle)
        cuda.cuStreamDestroy(launcher->aside.handle);
    order_free(&launcher->order);
    batch_free(&launcher->batch);
    planner_free(&launcher->planner);
}
