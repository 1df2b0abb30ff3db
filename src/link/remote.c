#include "link/remote.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "util/fd.h"
#include "util/feed.h"
#include "util/log.h"

#define FEED_TRAFFIC_EVERY (250 * MILLISECOND)
#define STRAND_PATIENCE (5 * SECOND)

static const nic *nic_of(const remote *r, int rank, int index)
{
    return &r->context->roster->cards[rank].nics.nics[index];
}

static const nic *own_nic(const remote *r, const rail_ends *ends)
{
    return nic_of(r, r->context->plan.rank, ends->own);
}

static const nic *peer_nic(const remote *r, const rail_ends *ends)
{
    return nic_of(r, r->peer, ends->peer);
}

static bool is_verbs(const remote *r, int index)
{
    return own_nic(r, &r->rails[index])->transport == TRANSPORT_VERBS;
}

/* On RoCE, the route over the rail's own interface works whenever the rail does. */
static int first_route(const remote *r, int index)
{
    const ip_address *address = &own_nic(r, &r->rails[index])->address;
    for (int i = 0; i < r->route_count; i++) {
        if (memcmp(own_nic(r, &r->routes[i])->address.bytes, address->bytes,
                   sizeof address->bytes) == 0)
            return i;
    }
    return 0;
}

void remote_init(remote *r, const remote_context *context, int peer)
{
    *r = (remote){.context = context,
                  .peer = peer,
                  .waiting_since = NANOS_NEVER,
                  .stranded_since = NANOS_NEVER,
                  .errors_lock = PTHREAD_MUTEX_INITIALIZER};
    const rank_card *cards = context->roster->cards;
    unsigned allowed = cards[context->plan.rank].transports & cards[peer].transports;

    rail_ends all[RAILS_MAX];
    int count = roster_rails(context->roster, peer, all);
    for (int i = 0; i < count; i++) {
        unsigned kind = own_nic(r, &all[i])->transport;
        if (kind == TRANSPORT_TCP)
            r->routes[r->route_count++] = all[i];
        if (allowed >> kind & 1)
            r->rails[r->rail_count++] = all[i];
    }
    for (int i = 0; i < r->rail_count; i++)
        r->route_of[i] = first_route(r, i);
}

/* ---- The link's host ---- */

static void dial(void *arg, int index, rail_call call, nanos patience)
{
    remote *r = arg;
    const roster *group = r->context->roster;
    const rail_ends *over = &r->rails[index];
    if (is_verbs(r, index)) {
        bool is_local = group->machine[group->rank] == group->machine[r->peer];
        over = is_local || r->route_count == 0 ? NULL : &r->routes[r->route_of[index]];
    }
    dial_request request = {roster_route(group, r->peer, over), call, patience};
    dialler_dial(r->context->dialler, r->peer, index, &request);
}

static void announce(remote *r, int index, bool is_lost, const char *reason)
{
    const links_plan *plan = &r->context->plan;
    const char *name = own_nic(r, &r->rails[index])->name;
    rank_text peer = roster_describe(r->context->roster, r->peer);
    int up = __builtin_popcount(r->link->rails.up);

    char message[400];
    if (is_lost)
        snprintf(message, sizeof message, "rank %d lost rail %s to %s: %s; %d of %d rails up",
                 plan->rank, name, peer.text, reason, up, r->rail_count);
    else
        snprintf(message, sizeof message, "rank %d has rail %s to %s back; %d of %d rails up",
                 plan->rank, name, peer.text, up, r->rail_count);
    log_clean(message);
    log_line(LOG_WARN, "%s", message);
    feed_line("%s %s %s %s", is_lost ? "lost" : "back", name, peer_nic(r, &r->rails[index])->name,
              message);

    belay_rail_event event = {.peer = r->peer,
                              .rail = index,
                              .state = is_lost ? BELAY_RAIL_DOWN : BELAY_RAIL_UP,
                              .name = name,
                              .message = message};
    if (plan->on_rail)
        plan->on_rail(plan->arg, &event);
}

static void report(void *arg, int index, rail_news news, const char *reason)
{
    remote *r = arg;
    if (news != NEWS_ERROR) {
        announce(r, index, news == NEWS_LOST, reason);
        return;
    }
    log_line(LOG_DEBUG, "rank %d, rail %s to rank %d: %s", r->context->plan.rank,
             own_nic(r, &r->rails[index])->name, r->peer, reason);
    pthread_mutex_lock(&r->errors_lock);
    snprintf(r->errors[index], sizeof r->errors[index], "%s", reason);
    pthread_mutex_unlock(&r->errors_lock);
}

static void fail(void *arg, belay_status cause, const char *reason)
{
    remote *r = arg;
    const links_plan *plan = &r->context->plan;
    abort_fail(plan->scope, cause, plan->rank, "rank %d cannot use its link to rank %d: %s",
               plan->rank, r->peer, reason);
}

/* ---- Opening and closing ---- */

static size_t areas_bytes(const remote *r)
{
    return 2 * peer_link_area_bytes(r->context->chunk_max);
}

/* Untouched pages cost nothing. A child must not share them: a NIC may have them pinned. */
static char *map_areas(size_t bytes)
{
    void *areas = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (areas == MAP_FAILED)
        return NULL;
    if (madvise(areas, bytes, MADV_DONTFORK) < 0) {
        munmap(areas, bytes);
        return NULL;
    }
    /* Only a hint: a huge page would make the first small chunk pay for 2 MiB. */
    (void)madvise(areas, bytes, MADV_NOHUGEPAGE);
    return areas;
}

peer_link *remote_link(remote *r)
{
    if (r->link)
        return r->link;

    peer_link *opened = malloc(sizeof *opened);
    char *areas = opened ? map_areas(areas_bytes(r)) : NULL;
    if (!areas) {
        free(opened);
        fail(r, BELAY_ERR_SYSTEM, "there is no memory for its buffers");
        return NULL;
    }
    rail_set_plan plan = {.host = {dial, report, fail, r},
                          .rail_timeout = r->context->plan.rail_timeout,
                          .is_higher_rank = r->context->plan.rank > r->peer,
                          .count = r->rail_count,
                          .counters = r->counters};
    for (int i = 0; i < r->rail_count; i++)
        plan.verbs_rails |= (unsigned)is_verbs(r, i) << i;
    peer_link_init(opened, &plan, areas, r->context->chunk_max);
    opened->annex = r->annex;
    opened->annex_bytes = r->annex_bytes;
    opened->rails.peer_has_left = r->has_left;
    r->link = opened;
    return opened;
}

void remote_close_wires(remote *r)
{
    if (!r->link)
        return;
    rail_set_stop(&r->link->rails);
    while (!rail_set_reap(&r->link->rails))
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
}

void remote_free_link(remote *r)
{
    if (r->link)
        munmap(r->link->source, areas_bytes(r));
    free(r->link);
    r->link = NULL;
}

/* ---- Strands ---- */

int remote_line_count(const remote *r)
{
    return r->rail_count * (1 + r->context->strands);
}

/* The lower rank dials, once for each wire. A peer that allows fewer strands hangs up. */
void remote_widen(remote *r)
{
    const remote_context *context = r->context;
    if (context->strands == 0 || context->plan.rank > r->peer)
        return;
    for (int i = 0; i < r->rail_count; i++) {
        wire *current = r->link->rails.rails[i].wire;
        if (!current || current->epoch == r->strands_epoch[i] || !tcp_wants_strands(current))
            continue;
        r->strands_epoch[i] = current->epoch;
        dial_request request = {roster_route(context->roster, r->peer, &r->rails[i]),
                                {.epoch = current->epoch},
                                STRAND_PATIENCE};
        for (int line = i + r->rail_count; line < remote_line_count(r); line += r->rail_count)
            dialler_dial(context->dialler, r->peer, line, &request);
    }
}

static void take_strand(remote *r, const dial_result *result)
{
    int fd = result->fd;
    wire *current = r->link ? r->link->rails.rails[result->line % r->rail_count].wire : NULL;
    if (fd >= 0 && current && current->epoch == result->call.epoch)
        tcp_add_strand(current, result->line / r->rail_count - 1, fd);
    else
        fd_close(&fd);
}

/* ---- News for the link ---- */

void remote_take_result(remote *r, const dial_result *result, nanos now)
{
    if (result->line >= r->rail_count) {
        take_strand(r, result);
        return;
    }
    int fd = result->fd;
    int index = result->line;
    peer_link *opened = remote_link(r);
    if (!opened) {
        fd_close(&fd);
        return;
    }
    if (fd < 0 && r->route_count > 0)
        r->route_of[index] = (r->route_of[index] + 1) % r->route_count;

    int error = fd < 0 ? result->error : EALREADY;
    if (fd >= 0 && rail_set_wants(&opened->rails, index, result->call)) {
        wire_plan plan = {.engine = r->context->plan.engine,
                          .memory = peer_link_memory(opened),
                          .rail_timeout = r->context->plan.rail_timeout,
                          .devices = r->context->devices,
                          .nic = r->rails[index].own};
        wire *fresh = (is_verbs(r, index) ? &verbs_transport : &tcp_transport)->open(&plan, fd);
        if (fresh) {
            rail_set_adopt(&opened->rails, index, result->call, fresh, now);
            return;
        }
        error = errno;
    } else {
        fd_close(&fd);
    }
    rail_set_dial_failed(&opened->rails, index, result->call, error, now);
}

void remote_note_nics(remote *r, bool are_own, unsigned went_down, unsigned came_up, nanos now)
{
    for (int i = 0; r->link && i < r->rail_count; i++) {
        const rail_ends *ends = &r->rails[i];
        unsigned bit = 1U << (are_own ? ends->own : ends->peer);
        if (went_down & bit) {
            char reason[64];
            snprintf(reason, sizeof reason, "%s%s went down", are_own ? "" : "the peer's ",
                     (are_own ? own_nic(r, ends) : peer_nic(r, ends))->name);
            rail_set_lose(&r->link->rails, i, now, true, reason);
        }
        if (came_up & bit)
            rail_set_note_nic_up(&r->link->rails, i, now);
    }
}

/* ---- For other threads ---- */

static void feed_traffic(remote *r, nanos now)
{
    for (int i = 0; i < r->rail_count; i++) {
        uint64_t sent = counter_get(&r->counters[i].bytes_sent);
        if (sent == r->fed[i].bytes || now < r->fed[i].next_at)
            continue;
        r->fed[i].bytes = sent;
        r->fed[i].next_at = now + FEED_TRAFFIC_EVERY;
        feed_line("sent %s %s", own_nic(r, &r->rails[i])->name, peer_nic(r, &r->rails[i])->name);
    }
}

void remote_publish(remote *r, nanos now)
{
    if (feed_is_on())
        feed_traffic(r, now);
    bool is_flushed = r->has_left || r->link->unarrived == 0 ||
                      (r->context->is_flushing && peer_link_is_flushed(r->link, now));
    atomic_store_explicit(&r->is_unflushed, !is_flushed, memory_order_release);
    r->waiting_since =
        peer_link_is_stranded(r->link) ? nanos_min(r->waiting_since, now) : NANOS_NEVER;
    /* A first wire that has yet to answer may only have a slow rank at one end. */
    nanos since = r->waiting_since;
    for (int i = 0; since != NANOS_NEVER && i < r->rail_count; i++)
        if (rail_health_is_undecided(&r->link->rails.rails[i].health))
            since = NANOS_NEVER;
    atomic_store_explicit(&r->stranded_since, since, memory_order_relaxed);
}

void remote_rail_stats(const remote *r, int index, belay_rail_stats *stats)
{
    const rail_ends *ends = &r->rails[index];
    snprintf(stats->name, sizeof stats->name, "%s", own_nic(r, ends)->name);
    snprintf(stats->peer_name, sizeof stats->peer_name, "%s", peer_nic(r, ends)->name);
    snprintf(stats->transport, sizeof stats->transport, "%s",
             transport_names[own_nic(r, ends)->transport]);
    counters_read(&r->counters[index], stats);
}

void remote_describe_errors(remote *r, char *text, size_t capacity)
{
    size_t used = 0;
    pthread_mutex_lock(&r->errors_lock);
    for (int i = 0; i < r->rail_count && used < capacity; i++) {
        const rail_ends *ends = &r->rails[i];
        used += (size_t)snprintf(text + used, capacity - used, "%s%s to %s: %s", i ? "; " : "",
                                 own_nic(r, ends)->name,
                                 address_describe(&peer_nic(r, ends)->address).text,
                                 r->errors[i][0] ? r->errors[i] : "no answer");
    }
    pthread_mutex_unlock(&r->errors_lock);
}
