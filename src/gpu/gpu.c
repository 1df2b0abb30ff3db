#include "gpu/gpu.h"

#include <assert.h>
#include <stdlib.h>
#include <time.h>

#include "gpu/launcher.h"
#include "gpu/program.h"
#include "gpu/staging.h"
#include "util/log.h"
#include "util/refusal.h"
#include "util/thread.h"

static_assert(RANKS_MAX <= KERNEL_RANKS_MAX, "a kernel keeps its peers in 64-bit sets");

#define DRAIN_POLL (20 * MILLISECOND)

struct gpu {
    gpu_plan plan;
    device *device;
    staging staging;
    pinned *page;
    pinned *proxy_memory;
    tracker tracker;
    launcher launcher;
    abort_part abort_part;
};

/* ---- The way down ---- */

static void halt(abort_part *part, const belay_failure *failure)
{
    (void)failure;
    tracker_halt(&container_of(part, gpu, abort_part)->tracker);
}

static bool is_quiet(abort_part *part)
{
    return tracker_is_quiet(&container_of(part, gpu, abort_part)->tracker);
}

static bool can_be_freed(const gpu *gpu)
{
    return tracker_is_drained(&gpu->tracker) && !atomic_load(&gpu->tracker.is_checking);
}

static void free_once_drained(void *arg)
{
    gpu *gpu = arg;
    while (!can_be_freed(gpu)) {
        nanosleep(&(struct timespec){.tv_nsec = DRAIN_POLL}, NULL);
        tracker_check_health(&gpu->tracker);
    }
    tracker_retire_all(&gpu->tracker);
    device_enter(gpu->device);
    staging_free(&gpu->staging);
    device_return_pinned(gpu->device, gpu->page);
    device_return_pinned(gpu->device, gpu->proxy_memory);
    free(gpu->tracker.proxy);
    free(gpu);
}

/* Kernels that are still queued behind other work will read their page, whenever that is. */
static void reclaim(abort_part *part)
{
    gpu *gpu = container_of(part, struct gpu, abort_part);
    if (can_be_freed(gpu) || !thread_start("belay-gpu-free", free_once_drained, gpu))
        free_once_drained(gpu);
}

void gpu_release_stream(gpu *gpu)
{
    __atomic_store_n(&gpu->tracker.page->release, 1, __ATOMIC_RELEASE);
}

bool gpu_is_flushed(const gpu *gpu)
{
    return atomic_load(&gpu->tracker.flushed) == atomic_load(&gpu->tracker.launched);
}

/* ---- Set-up ---- */

belay_status gpu_new(const gpu_plan *plan, gpu **made)
{
    gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return refuse_errno("allocate the GPU's state");
    gpu->plan = *plan;
    belay_status status = device_open(plan->device, &gpu->device);
    if (status == BELAY_OK)
        status = device_take_pinned(gpu->device, sizeof(kernel_page), &gpu->page);
    if (status != BELAY_OK) {
        free(gpu);
        return status;
    }

    gpu->tracker = (tracker){.scope = plan->scope,
                             .device = gpu->device,
                             .rank = plan->rank,
                             .page = (kernel_page *)(void *)gpu->page->host};
    tracker_init(&gpu->tracker);
    gpu->abort_part = (abort_part){.halt = halt, .is_quiet = is_quiet, .reclaim = reclaim};
    abort_add(plan->scope, &gpu->abort_part);

    status = staging_allocate(&gpu->staging, gpu->device, plan->rank, plan->size);
    if (status == BELAY_OK)
        *made = gpu;
    return status;
}

int gpu_shared_fd(const gpu *gpu)
{
    return gpu->staging.fd;
}

bool gpu_map_neighbours(gpu *gpu, const roster *roster, const int *fds)
{
    belay_status status = device_enter(gpu->device);
    for (int peer = 0; peer < roster->size && status == BELAY_OK; peer++) {
        if (peer == roster->rank || !roster_are_neighbours(roster, roster->rank, peer))
            continue;
        status = staging_map_peer(&gpu->staging, gpu->device, peer, fds[peer]);
        if (status != BELAY_OK)
            log_line(LOG_WARN, "rank %d goes through host memory to reach rank %d: %s",
                     roster->rank, peer, refusal_reason());
    }
    return status == BELAY_OK;
}

static uint64_t peers_behind_proxy(const roster *roster, const uint64_t *has_mapped)
{
    int rank = roster->rank;
    uint64_t peers = 0;
    for (int peer = 0; peer < roster->size; peer++)
        if (peer != rank &&
            !(roster_are_neighbours(roster, rank, peer) && has_mapped[rank] && has_mapped[peer]))
            peers |= UINT64_C(1) << peer;
    return peers;
}

static uint32_t fewest_blocks(const roster *roster)
{
    uint32_t blocks = UINT32_MAX;
    for (int rank = 0; rank < roster->size; rank++)
        if (roster->cards[rank].gpu_blocks < blocks)
            blocks = roster->cards[rank].gpu_blocks;
    return blocks;
}

static belay_status start_proxy(gpu *gpu, links *links, uint64_t proxied)
{
    const geometry *geometry = &gpu->launcher.geometry;
    belay_status status =
        device_take_pinned(gpu->device, proxy_memory_bytes(geometry, proxied), &gpu->proxy_memory);
    if (status != BELAY_OK)
        return status;
    gpu->tracker.proxy =
        proxy_new(gpu->plan.scope, links, geometry, proxied, gpu->proxy_memory->host);
    return gpu->tracker.proxy ? BELAY_OK : refuse_errno("allocate the GPU's proxy");
}

static peer_mailboxes mailboxes_of(const gpu *gpu, uint64_t proxied, int peer)
{
    const staging *staging = &gpu->staging;
    const geometry *geometry = &gpu->launcher.geometry;
    int rank = gpu->plan.rank;
    CUdeviceptr in =
        staging_of(staging, rank) + geometry_mailbox_offset(&staging->layout, rank, peer);
    CUdeviceptr out =
        staging_of(staging, peer) + geometry_mailbox_offset(&staging->layout, peer, rank);
    if (proxied >> peer & 1) {
        in = gpu->proxy_memory->address + proxy_inbox_offset(geometry, proxied, peer);
        out = in + geometry_mailbox_bytes(geometry);
    }
    return (peer_mailboxes){device_pointer(in), device_pointer(out)};
}

static belay_status upload_tables(const gpu *gpu, uint64_t proxied)
{
    const gpu_plan *plan = &gpu->plan;
    kernel_tables *tables = calloc(1, sizeof *tables);
    if (!tables)
        return refuse_errno("allocate the kernels' tables");

    belay_status status = BELAY_OK;
    for (int peer = 0; peer < plan->size; peer++)
        if (peer != plan->rank)
            tables->mailboxes[peer] = mailboxes_of(gpu, proxied, peer);
    for (schedule_algorithm each = 0; each < ALGORITHM_COUNT && status == BELAY_OK; each++)
        status = program_make(each, plan->rank, plan->size, &tables->programs[each]);

    if (status == BELAY_OK) {
        CUstream stream = gpu->device->stream;
        CUresult result = cuda.cuMemcpyHtoDAsync(staging_of(&gpu->staging, plan->rank), tables,
                                                 offsetof(kernel_tables, counters), stream);
        if (result == CUDA_SUCCESS)
            result = cuda.cuStreamSynchronize(stream);
        status = driver_check(result, "copy the kernels' tables to the GPU");
    }
    free(tables);
    return status;
}

static void prepare_launcher(gpu *gpu)
{
    const staging *staging = &gpu->staging;
    launcher *launcher = &gpu->launcher;
    void *tables = device_pointer(staging_of(staging, gpu->plan.rank));
    kernel_op op = {.state = tables,
                    .page = device_pointer(gpu->page->address),
                    .holds = gpu->plan.hold_on_failure,
                    .rank = gpu->plan.rank,
                    .size = gpu->plan.size};

    launcher->tracker = &gpu->tracker;
    launcher->done_word = gpu->page->address + offsetof(kernel_page, done);
    launcher->previous_stream_id = ~0ULL;
    launcher->packets =
        (packet_args){.op = op,
                      .areas = device_pointer(staging->base + staging->layout.packets_offset),
                      .area_stride = staging->layout.total_bytes,
                      .capacity = staging->layout.packet_capacity};
    launcher->lanes = (schedule_args){.op = op,
                                      .tables = tables,
                                      .slot_bytes = launcher->geometry.slot_bytes,
                                      .slots_offset = launcher->geometry.slots_offset};
}

belay_status gpu_attach(gpu *gpu, const roster *roster, const uint64_t *has_mapped, ledger *ledger,
                        links *links)
{
    /* If any pair needs the proxy, every rank is in such a pair: so all choose one geometry. */
    uint64_t proxied = peers_behind_proxy(roster, has_mapped);
    gpu->launcher.geometry =
        geometry_make(roster->size, fewest_blocks(roster), proxied != 0, links_chunk_max(links));
    gpu->tracker.ledger = ledger;
    prepare_launcher(gpu);

    belay_status status = device_enter(gpu->device);
    if (status == BELAY_OK && proxied)
        status = start_proxy(gpu, links, proxied);
    return status == BELAY_OK ? upload_tables(gpu, proxied) : status;
}

engine_part *gpu_part(gpu *gpu)
{
    return &gpu->tracker.engine_part;
}

/* ---- Posting ---- */

belay_status gpu_begin_post(gpu *gpu, void *stream)
{
    return launcher_begin(&gpu->launcher, stream);
}

void gpu_cancel_post(gpu *gpu)
{
    launcher_cancel(&gpu->launcher);
}

void gpu_note_posted(gpu *gpu, nanos now)
{
    gpu->launcher.launch = tracker_add_launch(&gpu->tracker, now);
    if (gpu->tracker.proxy)
        engine_nudge(gpu->plan.engine, now);
    else
        engine_nudge_lazily(gpu->plan.engine, now);
}

void gpu_launch(gpu *gpu, const posted_op *op)
{
    launcher_launch(&gpu->launcher, op);
}
