/* In place of the drop-in's device.c: buffers are host memory, so that all of its logic runs where
 * there is no GPU. */
#include <stdlib.h>
#include <string.h>

#include "nccl/comm.h"
#include "nccl/device.h"
#include "nccl/program.h"

const bool medium_is_gpu = false;

void medium_drain(job_rank *self, ncclComm_t comm)
{
    (void)self;
    expect_status(comm_await_posted(comm), BELAY_OK);
}

void *medium_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    expect(memory);
    return memory;
}

void medium_free(void *memory)
{
    free(memory);
}

static belay_window *last_window;

void *medium_last_window(void *memory)
{
    (void)memory;
    return belay_window_base(last_window);
}

void medium_read(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

/* Host memory cannot be attached, so the window gets memory of its own. */
belay_status device_attach(belay_comm *comm, void *memory, size_t bytes, belay_window **window,
                           belay_token *token)
{
    (void)memory;
    belay_status status = belay_window_create(comm, bytes, 0, window, NULL, token);
    last_window = *window;
    return status;
}

int device_current(void)
{
    return 0;
}

bool device_is_capturing(cudaStream_t stream)
{
    (void)stream;
    return false;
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
