/* Orders a communicator's launches across the application's streams. Launches that share a channel
 * share its memory, so they must run in posting order. For the caller that has the launcher's turn.
 */
#pragma once

#include "gpu/tracker.h"

typedef struct stream_ref {
    CUstream handle;
    unsigned long long id;      /* unlike a handle, never reused */
    unsigned long long capture; /* the id of the capture that it is in, or 0 */
    CUgraph graph;
} stream_ref;

typedef struct channel_tail {
    unsigned long long stream_id;
    uint32_t cell;
    uint32_t run;
    /* The same within a capture. */
    unsigned long long capture;
    CUstream capturing_stream;
    CUevent event;
} channel_tail;

/* Zeroed, but for the first two. */
typedef struct stream_order {
    tracker *tracker;
    CUdeviceptr page;
    unsigned long long checked_stream_id;
    CUevent joint;
    channel_tail tails[CHANNELS_MAX];
} stream_order;

/* Refuses a stream that is not one of this GPU's. */
belay_status order_look_up(stream_order *order, CUstream handle, stream_ref *stream);
/* What is enqueued on `later` from now on waits for what is on `earlier` so far. */
CUresult order_join(stream_order *order, CUstream earlier, CUstream later);
/* Around the enqueueing of a launch, for each of its channels. */
CUresult order_before(stream_order *order, const stream_ref *stream, int channel);
CUresult order_after(stream_order *order, const stream_ref *stream, int channel, uint32_t cell,
                     uint32_t run);
void order_free(stream_order *order);
