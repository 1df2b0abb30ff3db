/* All that ties the drop-in to a GPU; the tests link another version, for host memory. Any thread.
 */
#pragma once

#include <belay.h>
#include <stdbool.h>

#include "nccl/abi.h"

/* The calling thread's CUDA device, as cudaGetDevice gives it. */
int device_current(void);
ncclResult_t device_choose(belay_config *options, int device);
/* For work on that stream. */
belay_opts device_opts(cudaStream_t stream);
bool device_is_capturing(cudaStream_t stream);
/* Posts the making of a window, without signals, over that memory. */
belay_status device_attach(belay_comm *comm, void *memory, size_t bytes, belay_window **window,
                           belay_token *token);
