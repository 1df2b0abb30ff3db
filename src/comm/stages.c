#include "comm/stages.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "comm/portrait.h"
#include "util/refusal.h"

/* The descriptors in a parcel. */
enum {
    PARCEL_LINKS = 0,
    PARCEL_LIFE = LINKS_SHARED_FDS,
    PARCEL_GPU
};

_Static_assert(PARCEL_GPU + GPU_SHARED_FDS == PARCEL_FDS, "a parcel has a place for each");

static void on_rail(void *arg, const belay_rail_event *event)
{
    assembly *parts = arg;
    observer_note_rail(parts, event);
    listeners_tell_rail(&parts->comm->listeners, event);
}

static belay_status make_parts(assembly *parts)
{
    belay_comm *comm = parts->comm;
    const settings *settings = &parts->settings;
    nic_list *nics = &parts->building.card.nics;
    links_plan for_links = {.scope = &comm->scope,
                            .engine = &comm->engine,
                            .rank = comm->rank,
                            .size = comm->size,
                            .transports = settings->transports,
                            .tcp_threads = settings->tcp_threads,
                            .rail_timeout = settings->rail_timeout,
                            .peer_timeout = settings->peer_timeout,
                            .on_rail = on_rail,
                            .arg = parts};
    gpu_plan for_gpu = {.scope = &comm->scope,
                        .engine = &comm->engine,
                        .device = settings->device,
                        .blocks = settings->gpu_blocks,
                        .preferred_engine = settings->gpu_engine,
                        .p2p = settings->gpu_p2p,
                        .hold_on_failure = settings->on_failure != ON_FAILURE_RELEASE,
                        .hold_timeout = settings->on_failure == ON_FAILURE_HOLD
                                            ? settings->hold_timeout
                                            : NANOS_NEVER,
                        .rank = comm->rank};

    belay_status status =
        ledger_new(&comm->scope, comm->rank, comm->size, settings->max_in_flight, &parts->ledger);
    if (status == BELAY_OK)
        status = nics_find(settings->rails, settings->transports, nics);
    if (status == BELAY_OK)
        status = links_new(&for_links, nics, &parts->links);
    if (status == BELAY_OK && settings->device != NO_DEVICE)
        status = gpu_new(&for_gpu, &parts->building.card, &parts->gpu);
    return status;
}

static belay_status gather(assembly *parts)
{
    const settings *settings = &parts->settings;
    belay_status status =
        switchboard_open(&settings->key, settings->first_port, settings->last_port, &parts->board);
    if (status != BELAY_OK)
        return status;

    rank_card *card = &parts->building.card;
    snprintf(card->host, sizeof card->host, "%s", settings->host);
    card->pid = getpid();
    card->launch_number = (uint8_t)(portrait_launch_rank() + 1);
    card->transports = settings->transports;
    card->peer_timeout = settings->peer_timeout;
    card->board = *switchboard_address(parts->board);
    rendezvous_gather(parts->meeting, card, &parts->roster, &parts->building.advance);
    return BELAY_OK;
}

static belay_status count_gpus(assembly *parts)
{
    for (int rank = parts->roster.size - 1; rank >= 0; rank--)
        if (!parts->roster.cards[rank].gpu_blocks)
            parts->rank_without_gpu = rank;
    loop_call(LOOP_CONTROL, &parts->building.advance);
    return BELAY_OK;
}

static bool has_gpus(const assembly *parts)
{
    return parts->rank_without_gpu < 0;
}

static belay_status allocate_on_gpu(assembly *parts)
{
    return gpu_allocate(parts->gpu, &parts->roster);
}

static belay_status swap_parcels(assembly *parts)
{
    parcel own;
    for (int i = 0; i < PARCEL_FDS; i++)
        own.fds[i] = -1;
    links_shared_fds(parts->links, &own.fds[PARCEL_LINKS]);
    if (has_gpus(parts))
        gpu_shared_fds(parts->gpu, &own.fds[PARCEL_GPU]);
    belay_status status = watchdog_life_fd(&own.fds[PARCEL_LIFE]);
    if (status != BELAY_OK)
        return status;
    return neighbours_start(&parts->comm->scope, &parts->roster, parts->board, &own,
                            &parts->building.advance, &parts->neighbours);
}

/* Copies `count` descriptors of each rank's parcel, from `first` on, into a row per rank. */
static void collect_fds(const assembly *parts, int first, size_t count, void *rows)
{
    const parcel *parcels = neighbours_parcels(parts->neighbours);
    for (size_t rank = 0; rank < (size_t)parts->roster.size; rank++)
        memcpy((int *)rows + rank * count, &parcels[rank].fds[first], count * sizeof(int));
}

static void join_engine(assembly *parts)
{
    engine *engine = &parts->comm->engine;
    engine_lock(engine);
    engine_add(engine, executor_part(parts->executor));
    if (has_gpus(parts))
        engine_add(engine, gpu_part(parts->gpu));
    engine_add(engine, windows_part(parts->windows));
    engine_add(engine, ledger_part(parts->ledger));
    engine_unlock(engine);
}

static belay_status attach(assembly *parts)
{
    int link_fds[RANKS_MAX][LINKS_SHARED_FDS];
    collect_fds(parts, PARCEL_LINKS, LINKS_SHARED_FDS, link_fds);
    belay_status status =
        links_attach(parts->links, &parts->roster, (const int(*)[LINKS_SHARED_FDS])link_fds);
    if (status == BELAY_OK)
        status = executor_new(&parts->comm->scope, &parts->roster, parts->ledger, parts->links,
                              &parts->executor);
    if (status == BELAY_OK)
        status = windows_new(&parts->comm->scope, &parts->comm->engine, &parts->roster,
                             parts->ledger, parts->links, &parts->windows);
    if (status != BELAY_OK)
        return status;

    if (has_gpus(parts)) {
        int gpu_fds[RANKS_MAX][GPU_SHARED_FDS];
        collect_fds(parts, PARCEL_GPU, GPU_SHARED_FDS, gpu_fds);
        parts->building.gpu_word =
            gpu_map_neighbours(parts->gpu, (const int(*)[GPU_SHARED_FDS])gpu_fds);
    } else {
        join_engine(parts);
    }
    return BELAY_OK;
}

static belay_status compare_mappings(assembly *parts)
{
    building *state = &parts->building;
    rendezvous_meet(parts->meeting, state->gpu_word, state->gpu_words, false, &state->advance);
    return BELAY_OK;
}

static belay_status attach_gpu(assembly *parts)
{
    belay_status status =
        gpu_attach(parts->gpu, parts->building.gpu_words, parts->ledger, parts->links);
    if (status == BELAY_OK)
        join_engine(parts);
    return status;
}

static belay_status start_watching(assembly *parts)
{
    int life_fds[RANKS_MAX];
    collect_fds(parts, PARCEL_LIFE, 1, life_fds);
    watchdog_plan plan = {.scope = &parts->comm->scope,
                          .roster = &parts->roster,
                          .board = parts->board,
                          .ledger = parts->ledger,
                          .links = parts->links,
                          .peer_timeout = parts->settings.peer_timeout,
                          .rail_timeout = parts->settings.rail_timeout,
                          .life_fds = life_fds};
    links_use_board(parts->links, parts->board);
    belay_status status = watchdog_start(&plan, &parts->building.advance, &parts->watchdog);
    return status == BELAY_OK ? recovery_open_council(parts) : status;
}

static belay_status meet_last(assembly *parts)
{
    /* Only now, when no rank's switchboard still needs one of the ports. */
    recovery *own = &parts->recovery;
    belay_status status = recovery_open_lobby(parts);
    if (status == BELAY_OK)
        rendezvous_meet(parts->meeting, lobby_sign(&own->lobby), own->lobby_signs, true,
                        &parts->building.advance);
    return status;
}

static belay_status finish(assembly *parts)
{
    neighbours_close(parts->neighbours);
    parts->neighbours = NULL;
    parts->building.is_built = true;
    watchdog_note_created(parts->watchdog);
    if (parts->maker)
        loop_call(LOOP_CONTROL, parts->maker);
    else
        assembly_make_ready(parts);
    return BELAY_OK;
}

static const stage stages[] = {
    {.run = make_parts, .on_worker = true},
    {.run = gather},
    {.run = count_gpus},
    {.run = allocate_on_gpu, .on_worker = true, .needs_gpus = true},
    {.run = swap_parcels},
    {.run = attach, .on_worker = true},
    {.run = compare_mappings, .needs_gpus = true},
    {.run = attach_gpu, .on_worker = true, .needs_gpus = true},
    {.run = start_watching},
    {.run = meet_last},
    {.run = finish},
};

const stage *stage_after(const assembly *parts, const stage *done)
{
    const stage *next = done ? done + 1 : stages;
    while (next->needs_gpus && !has_gpus(parts))
        next++;
    return next;
}
