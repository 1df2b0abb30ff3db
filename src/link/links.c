#include "link/links.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link/neighbourhood.h"
#include "link/network.h"
#include "util/log.h"
#include "util/refusal.h"

#define KIB ((size_t)1024)
/* For one channel to all peers, in both directions. */
#define CHANNEL_BUDGET (16 * KIB * KIB)
#define CHUNK_LARGEST (512 * KIB)
/* Those in flight stay in the cache and spread evenly over rails; smaller ones only add overhead.
 */
#define CHUNK_BEST (128 * KIB)
/* A smaller chunk is copied sooner than its arrival is acknowledged. */
#define LEND_FROM (64 * KIB)

struct links {
    links_plan plan;
    abort_part abort;
    engine_part part;
    size_t chunk_max;
    char verbs_refusal[256];
    neighbourhood hood;
    network net;
};

/* ---- Set-up and the way down ---- */

static size_t chunk_max_for(int size)
{
    size_t bytes = CHUNK_LARGEST;
    while (bytes * 2 * LINK_DEPTH * (size_t)(size - 1) > CHANNEL_BUDGET)
        bytes /= 2;
    return bytes;
}

static bool poll_links(engine_part *part, nanos now)
{
    links *self = container_of(part, links, part);
    if (!abort_is_halted(self->plan.scope))
        return network_poll(&self->net, now);
    network_stop(&self->net);
    return false;
}

static nanos rest_links(engine_part *part, nanos now)
{
    links *self = container_of(part, links, part);
    if (abort_is_halted(self->plan.scope))
        return NANOS_NEVER;
    return neighbourhood_rest(&self->hood) ? network_rest(&self->net, now) : now;
}

static void halt_links(abort_part *part, const belay_failure *failure)
{
    (void)failure;
    engine_wake(container_of(part, links, abort)->plan.engine);
}

static void reclaim_links(abort_part *part)
{
    links *self = container_of(part, links, abort);
    network_close(&self->net);
    neighbourhood_close(&self->hood);
    free(self);
}

/* RDMA devices that cannot be used are an error only if nothing else could carry the data. */
static belay_status open_network(links *self, nic_list *nics)
{
    belay_status status = network_open(&self->net, &self->plan, self->chunk_max, nics);
    if (status == BELAY_OK || self->plan.transports == 1U << TRANSPORT_VERBS)
        return status;
    snprintf(self->verbs_refusal, sizeof self->verbs_refusal, "%s", refusal_reason());
    return BELAY_OK;
}

belay_status links_new(const links_plan *plan, nic_list *nics, links **made)
{
    links *self = calloc(1, sizeof *self);
    if (!self)
        return refuse_errno("allocate the links");
    self->plan = *plan;
    self->abort = (abort_part){.halt = halt_links, .reclaim = reclaim_links};
    self->part = (engine_part){.poll = poll_links, .rest = rest_links};
    self->chunk_max = chunk_max_for(plan->size);

    belay_status status = neighbourhood_open(&self->hood, plan->rank, plan->size, self->chunk_max);
    if (status == BELAY_OK)
        status = open_network(self, nics);
    if (status != BELAY_OK) {
        reclaim_links(&self->abort);
        return status;
    }
    abort_add(plan->scope, &self->abort);
    *made = self;
    return BELAY_OK;
}

void links_shared_fds(const links *self, int fds[LINKS_SHARED_FDS])
{
    fds[0] = self->hood.inbox_fd;
    fds[1] = self->hood.bell;
}

static belay_status attach_network(links *self, const roster *group)
{
    belay_status status = network_attach(&self->net, group);
    if (!self->verbs_refusal[0])
        return status;
    if (status == BELAY_ERR_LINK)
        return refuse(status, "%s; %s", self->verbs_refusal, refusal_reason());
    if (self->net.context.dialler)
        log_line(LOG_WARN, "rank %d goes on without RDMA: %s", group->rank, self->verbs_refusal);
    return status;
}

belay_status links_attach(links *self, const roster *group, const int (*fds)[LINKS_SHARED_FDS])
{
    belay_status status = attach_network(self, group);
    for (int peer = 0; peer < group->size && status == BELAY_OK; peer++) {
        if (peer != group->rank && !self->net.peers[peer])
            status = neighbourhood_add(&self->hood, peer, fds[peer][0], fds[peer][1]);
    }
    if (status != BELAY_OK)
        return status;

    engine_lock(self->plan.engine);
    status = neighbourhood_watch(&self->hood, self->plan.engine);
    if (status == BELAY_OK)
        engine_add(self->plan.engine, &self->part);
    engine_unlock(self->plan.engine);
    return status;
}

void links_add_annex(links *self, int peer, char *annex, size_t bytes)
{
    remote *far = self->net.peers[peer];
    if (!far)
        return;
    far->annex = annex;
    far->annex_bytes = bytes;
}

void links_close_wires(links *self)
{
    network_close_wires(&self->net);
}

void links_use_board(links *self, switchboard *board)
{
    if (self->net.context.dialler)
        dialler_use_board(self->net.context.dialler, board);
}

void links_leave_board(links *self)
{
    if (self->net.context.dialler)
        dialler_leave_board(self->net.context.dialler);
}

/* ---- Chunks ---- */

size_t links_chunk_max(const links *self)
{
    return self->chunk_max;
}

size_t links_chunk_best(const links *self)
{
    return self->chunk_max < CHUNK_BEST ? self->chunk_max : CHUNK_BEST;
}

static void set_bit(uint64_t *bits, int peer, bool value)
{
    *bits = (*bits & ~((uint64_t)1 << peer)) | (uint64_t)value << peer;
}

static void fail_too_long(links *self, int sender)
{
    abort_fail(self->plan.scope, BELAY_ERR_INTERNAL, sender,
               "rank %d made a chunk of more than %zu bytes", sender, self->chunk_max);
}

void *links_reserve(links *self, int peer, link_channel channel, size_t bytes)
{
    if (bytes > self->chunk_max) {
        fail_too_long(self, self->plan.rank);
        return NULL;
    }
    neighbour *near = self->hood.peers[peer];
    if (!near) {
        peer_link *far = network_link(&self->net, peer);
        return far ? peer_link_reserve(far, channel) : NULL;
    }
    void *room = shm_reserve(&near->writers[channel], bytes);
    set_bit(&self->hood.crowded[channel], peer, !room);
    return room;
}

static void commit_far(links *self, int peer, link_channel channel, const link_chunk *chunk,
                       uint32_t place)
{
    peer_link *far = network_link(&self->net, peer);
    if (!far)
        return;
    nanos now = clock_now();
    peer_link_lend(far, channel, chunk, place, now);
    remote_publish(self->net.peers[peer], now);
}

void links_commit(links *self, int peer, link_channel channel, size_t bytes,
                  const chunk_label *label)
{
    neighbour *near = self->hood.peers[peer];
    if (near) {
        shm_commit(&near->writers[channel], bytes, label);
        counter_add(&near->counters.bytes_sent, bytes);
    } else {
        commit_far(self, peer, channel, &(link_chunk){NULL, bytes, *label}, LINK_NO_PLACE);
    }
}

void links_lend(links *self, int peer, link_channel channel, const link_chunk *chunk,
                uint32_t place)
{
    if (!self->hood.peers[peer] && chunk->bytes >= LEND_FROM) {
        commit_far(self, peer, channel, chunk, place);
        return;
    }
    void *room = links_reserve(self, peer, channel, chunk->bytes);
    if (!room)
        return;
    memcpy(room, chunk->data, chunk->bytes);
    links_commit(self, peer, channel, chunk->bytes, &chunk->label);
}

bool links_borrow(links *self, int peer, link_channel channel, const void *data)
{
    const remote *far = self->net.peers[peer];
    return far && far->link && send_window_borrows(&far->link->sending[channel], data);
}

void links_prefetch(links *self, int peer, link_channel channel)
{
    const neighbour *near = self->hood.peers[peer];
    if (near)
        shm_prefetch(&near->readers[channel]);
}

bool links_peek(links *self, int peer, link_channel channel, link_chunk *chunk)
{
    neighbour *near = self->hood.peers[peer];
    if (!near) {
        peer_link *far = network_link(&self->net, peer);
        return far && peer_link_peek(far, channel, chunk);
    }
    bool has_chunk = shm_has_chunk(&near->readers[channel]);
    set_bit(&self->hood.awaited[channel], peer, !has_chunk);
    if (!has_chunk)
        return false;
    chunk->data = shm_peek(&near->readers[channel], &chunk->bytes, &chunk->label);
    if (!chunk->data)
        fail_too_long(self, peer);
    return chunk->data != NULL;
}

void links_release(links *self, int peer, link_channel channel)
{
    neighbour *near = self->hood.peers[peer];
    if (near)
        counter_add(&near->counters.bytes_received, shm_release(&near->readers[channel]));
    else
        peer_link_release(self->net.peers[peer]->link, channel);
}

/* ---- Other threads ---- */

/* A chunk in a neighbour's inbox has arrived, whatever becomes of its sender. */
void links_flush(links *self)
{
    network_flush(&self->net);
}

bool links_are_flushed(const links *self)
{
    return abort_is_halted(self->plan.scope) || network_is_flushed(&self->net);
}

uint64_t links_left(const links *self)
{
    return atomic_load(&self->net.left);
}

int links_rail_count(const links *self, int peer)
{
    if (self->net.peers[peer])
        return self->net.peers[peer]->rail_count;
    return self->hood.peers[peer] ? 1 : 0;
}

void links_rail_stats(const links *self, int peer, int index, belay_rail_stats *stats)
{
    if (self->net.peers[peer]) {
        remote_rail_stats(self->net.peers[peer], index, stats);
        return;
    }
    *stats = (belay_rail_stats){
        .size = stats->size, .name = "shm", .peer_name = "shm", .transport = "shm"};
    counters_read(&self->hood.peers[peer]->counters, stats);
}

void links_note_nic(links *self, int rank, int index, bool is_up)
{
    network_note_nic(&self->net, rank, index, is_up);
}

void links_note_left(links *self, int peer)
{
    network_note_left(&self->net, peer);
}

int links_find_unreachable(links *self, nanos patience, char *tried, size_t capacity)
{
    return network_find_unreachable(&self->net, patience, tried, capacity);
}

int links_rdma_event_fd(const links *self)
{
    return self->net.context.devices ? verbs_event_fd(self->net.context.devices) : -1;
}

bool links_next_rdma_event(links *self, int *index, bool *is_up)
{
    return self->net.context.devices && verbs_next_event(self->net.context.devices, index, is_up);
}
