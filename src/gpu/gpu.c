#include "gpu/gpu.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "gpu/launcher.h"
#include "gpu/placement.h"
#include "gpu/signals.h"
#include "gpu/staging.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/refusal.h"
#include "util/thread.h"

static_assert(RANKS_MAX <= KERNEL_RANKS_MAX, "a kernel keeps its peers in 64-bit sets");
static_assert(HALT_LEASE_NANOS < GPU_HALT_DELAY, "a kernel trusts the halt word for a lease");

#define DRAIN_POLL_MAX (250 * MILLISECOND)

/* The word that ranks exchange is 0 if this one could not map its neighbours. Else its low half is
 * 1 + where its signals are in their page. */
#define WORD_SPLITS_PACKETS (UINT64_C(1) << 32)

enum {
    SHARED_STAGING,
    SHARED_SIGNALS
};

struct gpu {
    gpu_plan plan;
    const roster *roster;
    device *device;
    staging staging;
    pinned *page;
    pinned *proxy_memory;
    int signal_fd;
    size_t signal_offset;
    const pinned *signal_pages[RANKS_MAX];
    tracker tracker;
    copy_engine copier;
    launcher launcher;
    window_paths window_paths;
    abort_part abort_part;
};

/* ---- The way down ---- */

static void halt(abort_part *part, const belay_failure *failure)
{
    gpu *gpu = container_of(part, struct gpu, abort_part);
    /* First, since a kernel that sees the halt leaves its slots stale. After an orderly close,
     * though, a slower peer must still be able to trust what it has been sent. */
    if (failure || tracker_has_pending(&gpu->tracker))
        copy_engine_halt(&gpu->copier);
    tracker_halt(&gpu->tracker);
}

bool gpu_is_quiet(gpu *gpu)
{
    return tracker_is_quiet(&gpu->tracker);
}

static bool is_quiet(abort_part *part)
{
    return gpu_is_quiet(container_of(part, gpu, abort_part));
}

static bool can_be_freed(gpu *gpu)
{
    return tracker_is_drained(&gpu->tracker) && !atomic_load(&gpu->tracker.is_checking);
}

static void free_once_drained(void *arg)
{
    gpu *gpu = arg;
    for (nanos delay = MILLISECOND; !can_be_freed(gpu);
         delay = nanos_min(2 * delay, DRAIN_POLL_MAX)) {
        nanosleep(&(struct timespec){.tv_nsec = delay}, NULL);
        if (tracker_has_pending(&gpu->tracker))
            tracker_check_health(&gpu->tracker);
    }
    device_enter(gpu->device);
    launcher_free(&gpu->launcher);
    tracker_free(&gpu->tracker);
    staging_free(&gpu->staging);
    fd_close(&gpu->signal_fd);
    device_window_free_paths(&gpu->window_paths);
    device_return_pinned(gpu->device, gpu->page);
    device_return_pinned(gpu->device, gpu->proxy_memory);
    free(gpu);
}

/* Kernels that are queued behind other work, or are in a graph, will read their page some day. */
static void reclaim(abort_part *part)
{
    gpu *gpu = container_of(part, struct gpu, abort_part);
    if (gpu->tracker.proxy)
        proxy_detach(gpu->tracker.proxy);
    if (can_be_freed(gpu) || !thread_start("belay-gpu-free", free_once_drained, gpu))
        free_once_drained(gpu);
}

void gpu_release_stream(gpu *gpu)
{
    __atomic_store_n(&gpu->tracker.page->release, 1, __ATOMIC_RELEASE);
}

bool gpu_has_work(const gpu *gpu)
{
    return atomic_load(&gpu->tracker.live) > 0;
}

bool gpu_is_flushed(const gpu *gpu)
{
    return !atomic_load(&gpu->tracker.has_backlog);
}

/* ---- Set-up ---- */

belay_status gpu_prepare(int ordinal)
{
    device *opened = NULL;
    return device_open(ordinal, &opened);
}

belay_status gpu_new(const gpu_plan *plan, rank_card *card, gpu **made)
{
    gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return refuse_errno("allocate the GPU's state");
    belay_status status = device_open(plan->device, &gpu->device);
    if (status == BELAY_OK)
        status = device_take_pinned(gpu->device, sizeof(kernel_page), &gpu->page);
    if (status != BELAY_OK) {
        free(gpu);
        return status;
    }

    gpu->plan = *plan;
    gpu->signal_fd = -1;
    gpu->tracker = (tracker){.scope = plan->scope,
                             .device = gpu->device,
                             .rank = plan->rank,
                             .page = (kernel_page *)(void *)gpu->page->host};
    tracker_init(&gpu->tracker);
    gpu->tracker.page->hold_nanos = (uint64_t)plan->hold_timeout;
    gpu->launcher.planner.window_paths = &gpu->window_paths;
    gpu->launcher.tracker = &gpu->tracker;
    gpu->launcher.order.tracker = &gpu->tracker;
    gpu->launcher.order.page = gpu->page->address;
    pthread_mutex_init(&gpu->launcher.turn, NULL);
    gpu->abort_part = (abort_part){.halt = halt, .is_quiet = is_quiet, .reclaim = reclaim};
    abort_add(plan->scope, &gpu->abort_part);

    card->gpu_blocks = (uint32_t)plan->blocks;
    card->gpu_engine = (uint8_t)plan->preferred_engine;
    card->gpu_p2p = plan->p2p;
    card->gpu_multiprocessors = (uint8_t)MIN(gpu->device->multiprocessors, UINT8_MAX);
    card->gpu_has_mps = gpu->device->has_mps;
    memcpy(card->gpu_uuid, gpu->device->uuid.bytes, sizeof card->gpu_uuid);
    *made = gpu;
    return BELAY_OK;
}

belay_status gpu_allocate(gpu *gpu, const roster *roster)
{
    geometry *geometry = &gpu->launcher.planner.geometry;
    mover mover = placement_mover(roster);
    *geometry =
        geometry_make(roster->size, placement_blocks(roster), mover != MOVER_WAITING_KERNELS);
    gpu->roster = roster;
    gpu->copier.device = gpu->device;
    gpu->copier.geometry = geometry;
    gpu->copier.rank = roster->rank;
    gpu->copier.uses_memcpy = mover == MOVER_STREAM_COPIES;

    belay_status status = device_enter(gpu->device);
    if (status == BELAY_OK)
        status = staging_allocate(&gpu->staging, gpu->device, roster->rank, roster->size,
                                  geometry->staging_bytes);
    if (status == BELAY_OK && geometry->copy_slot_bytes)
        status = signals_take(gpu->device, (size_t)roster->size * sizeof(copy_signals),
                              &gpu->signal_fd, &gpu->signal_offset);
    return status;
}

void gpu_shared_fds(const gpu *gpu, int fds[GPU_SHARED_FDS])
{
    fds[SHARED_STAGING] = gpu->staging.fd;
    fds[SHARED_SIGNALS] = gpu->signal_fd;
}

static belay_status map_neighbour(gpu *gpu, int peer, const int fds[GPU_SHARED_FDS])
{
    bool is_self = peer == gpu->plan.rank;
    belay_status status =
        is_self ? BELAY_OK
                : staging_map_peer(&gpu->staging, gpu->device, peer, fds[SHARED_STAGING]);
    if (status == BELAY_OK && gpu->signal_fd >= 0)
        status = signals_map(gpu->device, is_self ? gpu->signal_fd : fds[SHARED_SIGNALS],
                             &gpu->signal_pages[peer]);
    return status;
}

uint64_t gpu_map_neighbours(gpu *gpu, const int (*fds)[GPU_SHARED_FDS])
{
    const roster *roster = gpu->roster;
    if (!gpu->plan.p2p)
        return 0;

    belay_status status = device_enter(gpu->device);
    uint64_t word = 1 + gpu->signal_offset;
    for (int peer = 0; peer < roster->size && status == BELAY_OK; peer++) {
        if (!roster_are_neighbours(roster, roster->rank, peer) || !roster->cards[peer].gpu_p2p)
            continue;
        if (!device_is_atomic_with(gpu->device, roster->cards[peer].gpu_uuid))
            word |= WORD_SPLITS_PACKETS;
        status = map_neighbour(gpu, peer, fds[peer]);
        if (status != BELAY_OK)
            log_line(LOG_WARN, "rank %d goes through host memory, because of rank %d: %s",
                     roster->rank, peer, refusal_reason());
    }
    return status == BELAY_OK ? word : 0;
}

static belay_status start_proxy(gpu *gpu, links *links, uint64_t proxied)
{
    geometry *geometry = &gpu->launcher.planner.geometry;
    geometry_add_proxy(geometry, links_chunk_max(links));
    mailbox_map *map = &geometry->mailboxes;
    size_t bytes = (size_t)map->proxy_stride * (size_t)__builtin_popcountll(proxied);
    belay_status status = device_take_pinned(gpu->device, bytes, &gpu->proxy_memory);
    if (status != BELAY_OK)
        return status;

    map->proxied = proxied;
    map->proxy_memory = device_pointer(gpu->proxy_memory->address);
    gpu->tracker.proxy = proxy_new(gpu->plan.scope, links, map, gpu->proxy_memory->host);
    return gpu->tracker.proxy ? BELAY_OK : refuse_errno("allocate the GPU's proxy");
}

static belay_status start_copy_engine(gpu *gpu, const uint64_t *words)
{
    int size = gpu->roster->size;
    for (int rank = 0; rank < size; rank++) {
        size_t offset = (uint32_t)words[rank] - 1;
        if (offset > gpu->signal_pages[rank]->bytes - (size_t)size * sizeof(copy_signals))
            return refuse(BELAY_ERR_INTERNAL, "the signals of rank %d are outside its page", rank);
        gpu->copier.signals[rank] = gpu->signal_pages[rank]->address + offset;
    }
    char *own = gpu->signal_pages[gpu->plan.rank]->host + gpu->signal_offset;
    copy_engine_start(&gpu->copier, (copy_signals *)(void *)own);

    launcher *launcher = &gpu->launcher;
    launcher->copier = &gpu->copier;
    CUstream aside;
    belay_status status =
        driver_check(cuda.cuStreamCreate(&aside, CU_STREAM_NON_BLOCKING), "make a stream");
    return status == BELAY_OK ? order_look_up(&launcher->order, aside, &launcher->aside) : status;
}

static kernel_context context_of(const gpu *gpu)
{
    const geometry *geometry = &gpu->launcher.planner.geometry;
    return (kernel_context){.state = device_pointer(staging_of(&gpu->staging, gpu->plan.rank)),
                            .page = device_pointer(gpu->page->address),
                            .staging = device_pointer(gpu->staging.base),
                            .staging_stride = geometry->staging_bytes,
                            .packets_offset = geometry->packets_offset,
                            .packet_capacity = geometry->packet_capacity,
                            .flat_offset = geometry->flat_offset,
                            .rank = (int8_t)gpu->plan.rank,
                            .size = (int8_t)geometry->size,
                            .holds = gpu->plan.hold_on_failure};
}

belay_status gpu_attach(gpu *gpu, const uint64_t *words, ledger *ledger, links *links)
{
    const roster *roster = gpu->roster;
    planner *planner = &gpu->launcher.planner;
    gpu->tracker.ledger = ledger;
    gpu->tracker.group = roster;
    placement_islands(roster, words, planner->islands);
    planner->topology = (topology){roster->rank, roster->size, planner->islands, true};

    /* If any pair needs the proxy, every rank is in such a pair: so all choose one geometry. */
    uint64_t proxied = 0;
    for (int peer = 0; peer < roster->size; peer++) {
        proxied |= (uint64_t)(planner->islands[peer] != planner->islands[roster->rank]) << peer;
        if (words[peer] & WORD_SPLITS_PACKETS)
            geometry_forbid_packets(&planner->geometry);
    }

    belay_status status = device_enter(gpu->device);
    if (status == BELAY_OK && proxied)
        status = start_proxy(gpu, links, proxied);
    else if (status == BELAY_OK && planner->geometry.copy_slot_bytes)
        status = start_copy_engine(gpu, words);
    /* A stream cannot be made to leave a wait on device memory, so with the copy engine the host
     * keeps the counters. So it does where GPUs cannot add to each other's. */
    gpu->window_paths = (window_paths){.device = gpu->device,
                                       .group = roster,
                                       .data_is_direct = !proxied,
                                       .signals_are_direct = !proxied && !gpu->launcher.copier &&
                                                             !planner->geometry.splits_packets};
    planner->header =
        (launch_header){.context = context_of(gpu), .mailboxes = planner->geometry.mailboxes};
    return status;
}

engine_part *gpu_part(gpu *gpu)
{
    return &gpu->tracker.engine_part;
}

belay_status gpu_window_new(gpu *gpu, window *self, void *memory)
{
    return device_window_new(&gpu->window_paths, self, memory);
}

const ring *gpu_window_ring(gpu *gpu)
{
    gpu->tracker.board = gpu->window_paths.ring.board;
    return &gpu->window_paths.ring;
}

/* ---- Posting ---- */

belay_status gpu_begin_post(gpu *gpu, const posted_op *ops, size_t count, bool *is_captured)
{
    belay_status status = launcher_begin(&gpu->launcher, ops, count);
    *is_captured = status == BELAY_OK && gpu->launcher.stream.capture;
    return status;
}

void gpu_cancel_post(gpu *gpu)
{
    launcher_cancel(&gpu->launcher);
}

void gpu_note_posted(gpu *gpu, const posted_op *const *entered, nanos now)
{
    launcher_note_posted(&gpu->launcher, entered, now);
    if (gpu->tracker.proxy ||
        (gpu->launcher.batch.has_one_sided && !gpu->window_paths.signals_are_direct))
        engine_summon(gpu->plan.engine, now);
    else
        engine_nudge_lazily(gpu->plan.engine, now);
}

void gpu_launch(gpu *gpu)
{
    launcher_launch(&gpu->launcher);
}
