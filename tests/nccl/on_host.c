/* In place of the drop-in's device.c: buffers are host memory, so that all of its logic runs where
 * there is no GPU. */
#include "nccl/comm.h"
#include "nccl/device.h"
#include "nccl/program.h"

const bool medium_is_gpu = false;

void medium_drain(job_rank *self, ncclComm_t comm)
{
    (void)self;
    expect_status(comm_await_posted(comm), BELAY_OK);
}

int device_current(void)
{
    return 0;
}

ncclResult_t device_choose(belay_config *options, int device)
{
    (void)options;
    return device == 0 ? ncclSuccess : ncclInvalidArgument;
}

belay_opts device_opts(cudaStream_t stream)
{
    (void)stream;
    return *BELAY_OPTS(.flags = 0);
}
