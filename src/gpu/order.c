#include "gpu/order.h"

#include "util/refusal.h"

belay_status order_look_up(stream_order *order, CUstream handle, stream_ref *stream)
{
    const device *device = order->tracker->device;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t capture_id = 0;
    *stream = (stream_ref){.handle = handle};
    CUresult result = cuda.cuStreamGetCaptureInfo_v3(handle, &capture, &capture_id, &stream->graph,
                                                     NULL, NULL, NULL);
    if (capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED ||
        result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return refuse(BELAY_ERR_INVALID,
                      "opts.stream: its capture has failed, or it is the default "
                      "stream during the capture of a blocking stream");
    if (capture == CU_STREAM_CAPTURE_STATUS_ACTIVE)
        stream->capture = capture_id + 1;
    else if (result == CUDA_SUCCESS)
        result = cuda.cuStreamGetId(handle, &stream->id);

    CUcontext context = device->context;
    stream->id++;
    if (result == CUDA_SUCCESS && (stream->capture || stream->id != order->checked_stream_id))
        result = cuda.cuStreamGetCtx(handle, &context);
    if (result == CUDA_ERROR_INVALID_HANDLE || context != device->context)
        return refuse(BELAY_ERR_INVALID, "opts.stream: not a stream of GPU %d's primary context",
                      device->ordinal);
    /* Any other error is the context's; the launch meets it too, and fails the communicator. */
    order->checked_stream_id = stream->capture ? 0 : stream->id;
    return BELAY_OK;
}

static CUresult record(CUevent *event, CUstream stream)
{
    CUresult result = *event ? CUDA_SUCCESS : cuda.cuEventCreate(event, CU_EVENT_DISABLE_TIMING);
    return result == CUDA_SUCCESS ? cuda.cuEventRecord(*event, stream) : result;
}

CUresult order_join(stream_order *order, CUstream earlier, CUstream later)
{
    CUresult result = record(&order->joint, earlier);
    return result == CUDA_SUCCESS ? cuda.cuStreamWaitEvent(later, order->joint, 0) : result;
}

CUresult order_before(stream_order *order, const stream_ref *stream, int channel)
{
    const channel_tail *tail = &order->tails[channel];
    if (stream->capture) {
        bool follows = tail->capture == stream->capture && tail->capturing_stream != stream->handle;
        return follows ? cuda.cuStreamWaitEvent(stream->handle, tail->event, 0) : CUDA_SUCCESS;
    }
    if (tail->stream_id == stream->id || !tail->stream_id ||
        tracker_has_finished(order->tracker, tail->cell, tail->run))
        return CUDA_SUCCESS;

    /* This wait holds no SM, costs nothing while one stream is used, needs nothing of the other
     * stream, which may be gone, and opens on a halt, since every kernel stores `done`. */
    CUdeviceptr done = order->page + offsetof(kernel_page, cells) + tail->cell * sizeof(host_cell) +
                       offsetof(host_cell, done);
    return cuda.cuStreamWaitValue32(stream->handle, done, tail->run, CU_STREAM_WAIT_VALUE_GEQ);
}

CUresult order_after(stream_order *order, const stream_ref *stream, int channel, uint32_t cell,
                     uint32_t run)
{
    channel_tail *tail = &order->tails[channel];
    if (stream->capture) {
        tail->capture = stream->capture;
        tail->capturing_stream = stream->handle;
        return record(&tail->event, stream->handle);
    }
    tail->stream_id = stream->id;
    tail->cell = cell;
    tail->run = run;
    return CUDA_SUCCESS;
}

void order_free(stream_order *order)
{
    if (order->joint)
        cuda.cuEventDestroy(order->joint);
    for (int channel = 0; channel < CHANNELS_MAX; channel++)
        if (order->tails[channel].event)
            cuda.cuEventDestroy(order->tails[channel].event);
}
