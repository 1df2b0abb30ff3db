#include "gpu/launcher.h"

#include "util/refusal.h"

/* CUDA's launch queue blocks at about 1,020 entries, and an operation takes up to two. */
#define DEVICE_LAUNCHES_MAX 384
/* A communicator may always have these few, or one that is stuck would stop the others. */
#define OWN_LAUNCHES_MIN 2

static belay_status check_stream(launcher *launcher, CUstream stream)
{
    const device *device = launcher->tracker->device;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = cuda.cuStreamIsCapturing(stream, &capture);
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE || result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return refuse(BELAY_ERR_UNSUPPORTED, "opts.stream: graph capture is not supported");

    CUcontext context = device->context;
    if (result == CUDA_SUCCESS)
        result = cuda.cuStreamGetId(stream, &launcher->stream_id);
    if (result == CUDA_SUCCESS && launcher->stream_id != launcher->previous_stream_id)
        result = cuda.cuStreamGetCtx(stream, &context);
    if (result == CUDA_ERROR_INVALID_HANDLE || context != device->context)
        return refuse(BELAY_ERR_INVALID, "opts.stream: not a stream of GPU %d's primary context",
                      device->ordinal);
    /* Any other error is the context's; the launch meets it too, and fails the communicator. */
    return BELAY_OK;
}

static belay_status claim_queue_entry(const tracker *tracker)
{
    uint32_t own = atomic_load(&tracker->launched) - atomic_load(&tracker->retired);
    if (atomic_fetch_add(&tracker->device->launches, 1) < DEVICE_LAUNCHES_MAX ||
        own < OWN_LAUNCHES_MIN)
        return BELAY_OK;
    return refuse(BELAY_ERR_AGAIN, "%d operations are already queued on GPU %d",
                  DEVICE_LAUNCHES_MAX, tracker->device->ordinal);
}

static void end_turn(launcher *launcher)
{
    CUcontext popped;
    if (launcher->has_pushed_context)
        cuda.cuCtxPopCurrent(&popped);
    atomic_store_explicit(&launcher->has_caller, false, memory_order_release);
}

belay_status launcher_begin(launcher *launcher, CUstream stream)
{
    if (atomic_exchange_explicit(&launcher->has_caller, true, memory_order_acquire))
        return refuse(BELAY_ERR_AGAIN, "another thread is launching on this communicator");

    CUcontext current = NULL;
    CUcontext wanted = launcher->tracker->device->context;
    cuda.cuCtxGetCurrent(&current);
    launcher->has_pushed_context =
        current != wanted && cuda.cuCtxPushCurrent(wanted) == CUDA_SUCCESS;
    launcher->stream = stream;

    belay_status status = claim_queue_entry(launcher->tracker);
    if (status == BELAY_OK)
        status = check_stream(launcher, stream);
    if (status != BELAY_OK)
        launcher_cancel(launcher);
    return status;
}

void launcher_cancel(launcher *launcher)
{
    atomic_fetch_sub(&launcher->tracker->device->launches, 1);
    end_turn(launcher);
}

/* Kernels of one communicator share its staging memory, so they must not overlap. This wait holds
 * no SM, needs nothing of the other stream, and opens on a halt, since every kernel stores `done`.
 */
static CUresult follow_previous_launch(const launcher *launcher)
{
    uint32_t previous = launcher->launch - 1;
    if (launcher->stream_id == launcher->previous_stream_id ||
        tracker_has_finished(launcher->tracker, previous))
        return CUDA_SUCCESS;
    return cuda.cuStreamWaitValue32(launcher->stream, launcher->done_word, previous,
                                    CU_STREAM_WAIT_VALUE_GEQ);
}

static CUresult launch_kernel(launcher *launcher, const posted_op *op)
{
    const device *device = launcher->tracker->device;
    belay_dtype dtype = op->signature.dtype;
    launch_shape shape =
        geometry_shape(&launcher->geometry, op->signature.count * dtype_bytes(dtype));

    kernel_op *common = shape.uses_packets ? &launcher->packets.op : &launcher->lanes.op;
    common->send = op->send;
    common->recv = op->recv;
    common->signature = op->signature;
    common->launch = launcher->launch;
    launcher->lanes.algorithm = shape.algorithm;
    launcher->lanes.lanes = shape.lanes;
    launcher->lanes.piece_bytes = shape.piece_bytes;

    CUfunction kernel = (shape.uses_packets ? device->packet_kernels : device->lane_kernels)[dtype];
    void *args[] = {shape.uses_packets ? (void *)&launcher->packets : (void *)&launcher->lanes};
    return cuda.cuLaunchKernel(kernel, shape.blocks, 1, 1, shape.threads, 1, 1, 0, launcher->stream,
                               args, NULL);
}

void launcher_launch(launcher *launcher, const posted_op *op)
{
    tracker *tracker = launcher->tracker;
    CUresult result = follow_previous_launch(launcher);
    if (result == CUDA_SUCCESS)
        result = launch_kernel(launcher, op);
    launcher->previous_stream_id = launcher->stream_id;
    if (result == CUDA_SUCCESS) {
        end_turn(launcher);
        return;
    }

    abort_fail(tracker->scope, BELAY_ERR_DEVICE, tracker->rank, "rank %d cannot launch %s: %s",
               tracker->rank, signature_describe(&op->signature).text, driver_error_text(result));
    tracker_drop_launch(tracker);
    launcher_cancel(launcher);
}
