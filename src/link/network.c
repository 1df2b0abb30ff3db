#include "link/network.h"

#include <sched.h>
#include <stdlib.h>

#include "util/refusal.h"

#define CAME_UP_SHIFT 32
/* With more, the thread that feeds them is the limit. */
#define STRANDS_AUTO_MAX 4

/* Takes the lowest rank out of a set of bits. */
static int take_rank(uint64_t *ranks)
{
    int rank = __builtin_ctzll(*ranks);
    *ranks &= *ranks - 1;
    return rank;
}

belay_status network_open(network *net, const links_plan *plan, size_t chunk_max, nic_list *nics)
{
    net->context = (remote_context){.plan = *plan, .chunk_max = chunk_max};
    if (plan->size == 1 || !(plan->transports & 1U << TRANSPORT_VERBS))
        return BELAY_OK;
    return verbs_open(nics, plan->size - 1, 2 * peer_link_area_bytes(chunk_max), chunk_max,
                      &net->context.devices);
}

/* Strands get the cores that are left when each rank of the machine has one, shared among the
 * hosts that a rank sends to. */
static int count_strands(const links_plan *plan, const roster *group)
{
    cpu_set_t cores;
    if (plan->tcp_threads != LINKS_THREADS_AUTO)
        return plan->tcp_threads;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        return 0;

    int ranks_here = 1;
    int other_hosts = -1;
    for (int rank = 0; rank < group->size; rank++) {
        int lowest = 0;
        while (!roster_are_neighbours(group, lowest, rank))
            lowest++;
        other_hosts += lowest == rank;
        ranks_here += rank != group->rank && group->machine[rank] == group->machine[group->rank];
    }
    int spare = CPU_COUNT(&cores) / ranks_here - 1;
    int each = spare > 0 && other_hosts > 0 ? spare / other_hosts : 0;
    return each < STRANDS_AUTO_MAX ? each : STRANDS_AUTO_MAX;
}

belay_status network_attach(network *net, const roster *group)
{
    const links_plan *plan = &net->context.plan;
    int line_counts[RANKS_MAX] = {0};
    bool is_needed = false;
    net->context.roster = group;
    net->context.strands = count_strands(plan, group);
    for (int peer = 0; peer < plan->size; peer++) {
        if (roster_are_neighbours(group, plan->rank, peer))
            continue;
        net->peers[peer] = malloc(sizeof(remote));
        if (!net->peers[peer])
            return refuse_errno("allocate a link");
        remote_init(net->peers[peer], &net->context, peer);
        line_counts[peer] = remote_line_count(net->peers[peer]);
        if (line_counts[peer] == 0)
            return refuse(BELAY_ERR_LINK,
                          "no rail leads from rank %d to %s: they share no memory, and no pair of "
                          "their NICs has a transport that both allow",
                          plan->rank, roster_describe(group, peer).text);
        is_needed = true;
    }
    if (!is_needed)
        return BELAY_OK;
    net->context.dialler = dialler_new(plan->engine, plan->rank, plan->size, line_counts);
    return net->context.dialler ? BELAY_OK : refuse_errno("allocate the links' dialler");
}

void network_close_wires(network *net)
{
    for (int peer = 0; peer < RANKS_MAX; peer++) {
        if (net->peers[peer])
            remote_close_wires(net->peers[peer]);
    }
}

void network_close(network *net)
{
    dialler_free(net->context.dialler);
    network_close_wires(net);
    if (net->context.devices)
        verbs_close(net->context.devices);
    for (int peer = 0; peer < RANKS_MAX; peer++) {
        if (net->peers[peer])
            remote_free_link(net->peers[peer]);
        free(net->peers[peer]);
    }
}

peer_link *network_link(network *net, int peer)
{
    if (net->is_stopped)
        return NULL;
    peer_link *opened = remote_link(net->peers[peer]);
    if (opened)
        net->open |= (uint64_t)1 << peer;
    return opened;
}

void network_stop(network *net)
{
    if (net->is_stopped || !net->context.dialler)
        return;
    net->is_stopped = true;
    dialler_stop(net->context.dialler);
    for (uint64_t ranks = net->open; ranks;)
        rail_set_stop(&net->peers[take_rank(&ranks)]->link->rails);
}

/* ---- Notes from other threads ---- */

static void leave_note(network *net)
{
    if (!net->context.dialler)
        return;
    atomic_store(&net->has_notes, true);
    engine_wake(net->context.plan.engine);
}

void network_note_nic(network *net, int rank, int index, bool is_up)
{
    if (rank < 0 || rank >= net->context.plan.size || index < 0 || index >= NICS_MAX)
        return;
    uint64_t went_down = (uint64_t)1 << index;
    uint64_t came_up = went_down << CAME_UP_SHIFT;
    if (!is_up)
        atomic_fetch_and(&net->nics[rank], ~came_up);
    atomic_fetch_or(&net->nics[rank], is_up ? came_up : went_down);
    leave_note(net);
}

void network_note_left(network *net, int peer)
{
    if (peer < 0 || peer >= net->context.plan.size)
        return;
    atomic_fetch_or(&net->left, (uint64_t)1 << peer);
    leave_note(net);
}

void network_flush(network *net)
{
    if (net->context.dialler)
        atomic_fetch_add(&net->flushes_asked, 1);
    leave_note(net);
}

static void read_nic_notes(network *net, int rank, nanos now)
{
    uint64_t notes = atomic_exchange(&net->nics[rank], 0);
    bool are_own = rank == net->context.plan.rank;
    uint64_t concerned = are_own ? net->open : net->open & (uint64_t)1 << rank;
    while (notes && concerned)
        remote_note_nics(net->peers[take_rank(&concerned)], are_own, (uint32_t)notes,
                         (uint32_t)(notes >> CAME_UP_SHIFT), now);
}

static void read_notes(network *net, nanos now)
{
    for (uint64_t ranks = atomic_load(&net->left); ranks;) {
        remote *r = net->peers[take_rank(&ranks)];
        if (r)
            r->has_left = true;
        if (r && r->link)
            r->link->rails.peer_has_left = true;
    }
    for (int rank = 0; rank < net->context.plan.size; rank++)
        read_nic_notes(net, rank, now);
}

/* ---- Passes ---- */

bool network_poll(network *net, nanos now)
{
    if (!net->context.dialler)
        return false;
    if (atomic_load_explicit(&net->has_notes, memory_order_relaxed) &&
        atomic_exchange(&net->has_notes, false))
        read_notes(net, now);

    dial_result result;
    while (dialler_take(net->context.dialler, &result)) {
        remote *r = net->peers[result.peer];
        remote_take_result(r, &result, now);
        net->open |= (uint64_t)(r->link != NULL) << result.peer;
    }

    bool moved = false;
    unsigned flushes = atomic_load_explicit(&net->flushes_asked, memory_order_relaxed);
    bool must_hurry = flushes != atomic_load_explicit(&net->flushes_begun, memory_order_relaxed);
    net->context.is_flushing |= must_hurry;
    for (uint64_t ranks = net->open; ranks;) {
        remote *r = net->peers[take_rank(&ranks)];
        if (must_hurry)
            peer_link_hurry(r->link, now);
        moved |= peer_link_poll(r->link, now);
        remote_widen(r);
        remote_publish(r, now);
    }
    if (must_hurry)
        atomic_store(&net->flushes_begun, flushes);
    return moved;
}

nanos network_rest(network *net, nanos now)
{
    nanos alarm = NANOS_NEVER;
    for (uint64_t ranks = net->open; ranks;) {
        remote *r = net->peers[take_rank(&ranks)];
        alarm = nanos_min(alarm, peer_link_rest(r->link, now));
        remote_publish(r, now);
    }
    return alarm;
}

/* ---- Questions from other threads ---- */

/* It includes the answers that this rank owes: the peers may be flushing too. */
bool network_is_flushed(const network *net)
{
    if (atomic_load(&net->flushes_asked) != atomic_load(&net->flushes_begun))
        return false;
    for (int peer = 0; peer < net->context.plan.size; peer++) {
        if (net->peers[peer] && atomic_load(&net->peers[peer]->is_unflushed))
            return false;
    }
    return true;
}

int network_find_unreachable(network *net, nanos patience, char *tried, size_t capacity)
{
    nanos now = clock_now();
    for (int peer = 0; peer < net->context.plan.size; peer++) {
        remote *r = net->peers[peer];
        if (r && now - atomic_load(&r->stranded_since) >= patience) {
            remote_describe_errors(r, tried, capacity);
            return peer;
        }
    }
    return -1;
}
