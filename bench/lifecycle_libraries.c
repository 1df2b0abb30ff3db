#include "cli.h"
#include "lifecycle.h"

static bool create_belay(participant *self)
{
    belay_comm *comm;
    belay_token token;
    belay_status status = belay_comm_create(NULL, &comm, NULL, &token);
    self->opened = contender_from_belay(comm);
    return ends_well(comm, status, &token);
}

static bool post_belay(participant *self)
{
    belay_status status = belay_allreduce(self->opened.handle, self->memory.send, self->memory.recv,
                                          self->test.data.count, BELAY_F32, BELAY_SUM,
                                          &self->memory.opts, &self->last_post);
    return status == BELAY_IN_PROGRESS || ends_well(self->opened.handle, status, &self->last_post);
}

static void abort_belay(participant *self)
{
    belay_comm_abort(self->opened.handle, "the benchmark times an abort", NULL, NULL);
}

const library belay_library = {NULL, create_belay, post_belay, abort_belay};

#if BENCH_HAS_NCCL
#include "nccl_loader.h"

static bool prepare_nccl(participant *self)
{
    return nccl_load(self->library_path, self->rank) &&
           (self->rank != 0 || nccl_make_id(self->board->id));
}

static bool create_nccl(participant *self)
{
    return nccl_open(self->board->id, self->rank, self->test.data.ranks, 0, &self->opened);
}

static bool post_nccl(participant *self)
{
    return nccl_post(self->opened.handle, &self->test, &self->memory);
}

static void abort_nccl(participant *self)
{
    nccl_abort(self->opened.handle);
}

const library nccl_library = {prepare_nccl, create_nccl, post_nccl, abort_nccl};
#endif
