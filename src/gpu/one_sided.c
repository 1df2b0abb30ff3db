#include "gpu/one_sided.h"

#include <string.h>
#include <sys/param.h>

#define PIECE_MIN ((uint64_t)8 << 10)
/* What a block has in flight at once. With more, the last blocks end further apart. */
#define PIECE_MAX ((uint64_t)32 << 10)
/* These fill the bus to the host; more would only wait for the ring. */
#define PROXIED_BLOCKS 4

static one_sided_work *works_of(const launch_header *header)
{
    return arguments_at(header, sizeof *header);
}

/* A direct put never waits, so within one GPU it may have all of it, as a copy would. */
static uint32_t blocks_for(const planner *planner, const window_paths *paths, int peer)
{
    const rank_card *cards = paths->group->cards;
    if (!paths->data_is_direct)
        return PROXIED_BLOCKS;
    if (memcmp(cards[peer].gpu_uuid, cards[paths->group->rank].gpu_uuid, sizeof cards->gpu_uuid) !=
        0)
        return planner->geometry.blocks;
    return (uint32_t)paths->device->multiprocessors * PUT_BLOCKS_PER_SM;
}

static grid shape_puts(const planner *planner, const window_paths *paths, launch_header *header)
{
    uint64_t total = 0;
    uint32_t blocks = 1;
    for (uint32_t i = 0; i < header->one_sided.count; i++) {
        total += works_of(header)[i].count;
        uint32_t wanted = blocks_for(planner, paths, works_of(header)[i].peer);
        blocks = MAX(blocks, wanted);
    }
    uint64_t least = paths->data_is_direct ? PIECE_MIN : BELAY_RING_SLOT_BYTES;
    uint64_t piece = MIN(roundup(total / blocks + 1, least), PIECE_MAX);
    header->one_sided.piece_bytes = (uint32_t)piece;
    return (grid){(uint32_t)MIN(MAX(howmany(total, piece), 1), blocks), BLOCK_THREADS_MAX};
}

size_t one_sided_plan(const planner *planner, const copy_engine *copier, launch *launch,
                      launch_header *header, grid *shape)
{
    bool is_put = launch->ops[0]->signature.kind == OP_PUT;
    bool uses_stream = copier && (!is_put || copier->uses_memcpy);
    *header = planner->header;
    header->bytes = (uint16_t)(sizeof *header + launch->op_count * sizeof(one_sided_work));
    header->one_sided = (one_sided_launch){
        .count = (uint16_t)launch->op_count, .is_put = is_put, .uses_stream = uses_stream};

    for (size_t i = 0; i < launch->op_count; i++) {
        const posted_op *op = launch->ops[i];
        works_of(header)[i] = (one_sided_work){.window = op->target.window->view,
                                               .send = op->send,
                                               .destination = op->recv,
                                               .count = op->signature.count,
                                               .offset = op->target.offset,
                                               .place = op->signature.number,
                                               .peer = op->signature.root,
                                               .signal = signature_signal(&op->signature),
                                               .is_next = op->target.is_next};
    }

    launch->is_waits = !is_put;
    launch->is_gated = uses_stream && !is_put;
    launch->ignores_halt = uses_stream && is_put;
    if (is_put && !uses_stream)
        *shape = shape_puts(planner, planner->window_paths, header);
    else
        *shape = (grid){1, 1};
    return uses_stream ? 1 + (is_put ? launch->op_count : 1) : 0;
}

/* A wait has no offset. In its place it gets the sum of the plain calls up to and with this one. */
void one_sided_note_posted(const launch *launch, launch_header *header)
{
    for (uint32_t i = 0; i < header->one_sided.count; i++)
        if (works_of(header)[i].is_next)
            works_of(header)[i].offset = launch->ops[i]->signature.count;
}

/* The kernel is left with the signals. If it is left with bytes too, it gives up. */
static CUresult make_copies(launch_header *header, CUstream stream)
{
    CUresult result = CUDA_SUCCESS;
    header->one_sided.piece_bytes = 1;
    for (uint32_t i = 0; i < header->one_sided.count; i++) {
        one_sided_work *put = &works_of(header)[i];
        if (put->count && result == CUDA_SUCCESS)
            result = cuda.cuMemcpyAsync((uintptr_t)put->destination, (uintptr_t)put->send,
                                        put->count, stream);
        if (result == CUDA_SUCCESS)
            put->count = 0;
    }
    return result;
}

static CUresult enqueue_stream_work(launch_header *header, uint32_t run, CUstream stream)
{
    CUdeviceptr cell = (uintptr_t)&header->context.page->cells[header->context.cell];
    CUresult result =
        cuda.cuStreamWriteValue32(stream, cell + offsetof(host_cell, started), run, 0);
    if (header->one_sided.is_put) {
        CUresult copied = make_copies(header, stream);
        return result == CUDA_SUCCESS ? copied : result;
    }
    if (result != CUDA_SUCCESS)
        return result;
    return cuda.cuStreamWaitValue32(stream, cell + offsetof(host_cell, gate), run,
                                    CU_STREAM_WAIT_VALUE_GEQ);
}

CUresult one_sided_enqueue(const kernel_set *kernels, launch_header *header, grid shape,
                           uint32_t run, CUstream stream, bool *will_finish)
{
    bool uses_stream = header->one_sided.uses_stream;
    CUresult first = uses_stream ? enqueue_stream_work(header, run, stream) : CUDA_SUCCESS;
    /* Also after an error: what is on the stream already must be followed to its end. */
    CUresult result = kernel_set_launch(kernels, header, shape, stream, !uses_stream);
    *will_finish = result == CUDA_SUCCESS;
    return first == CUDA_SUCCESS ? result : first;
}
