#include "strike.h"

#include "drill_board.h"

/* At this rate, STUCK_BYTES take a quarter of a second. */
#define CRAWL_RATE 2
#define STUCK_BYTES (64 * KiB)

typedef struct rank_pair {
    int near; /* on the cable's host */
    int far;
} rank_pair;

typedef struct pair_list {
    int count;
    rank_pair pairs[DRILL_RANKS_MAX * DRILL_RANKS_MAX];
} pair_list;

static pair_list pairs_on(const drill *d, cable at)
{
    pair_list list = {0};
    for (int near = 0; near < d->size; near++)
        for (int far = 0; far < d->size; far++)
            if (d->plan.hosts[near] - 'a' == at.host && d->plan.hosts[far] - 'a' != at.host)
                list.pairs[list.count++] = (rank_pair){near, far};
    expect(list.count > 0);
    return list;
}

/* Of the counters of all who send into the cable. */
static belay_rail_stats inbound_total(drill *d, cable at)
{
    belay_rail_stats total = {0};
    pair_list list = pairs_on(d, at);
    for (int i = 0; i < list.count; i++) {
        belay_rail_stats one = drill_rail(d, list.pairs[i].far, list.pairs[i].near, at.rail);
        total.bytes_unacked += one.bytes_unacked;
        total.replays += one.replays;
    }
    return total;
}

/* The counter alone could be of bytes that have arrived, and whose acknowledgement is late. */
static bool has_bytes_stuck(drill *d, cable at)
{
    if (inbound_total(d, at).bytes_unacked < STUCK_BYTES)
        return false;
    unsigned queued = 0;
    expect_done(!d->can_slow_rails || cluster_queued_bytes(d->network, at, &queued));
    /* TCP keeps most of its backlog in the socket; this is still more than heartbeats come to. */
    return !d->can_slow_rails || queued >= (this_medium.is_rdma ? STUCK_BYTES : 2 * KiB);
}

void choke(drill *d, cable at)
{
    if (d->can_slow_rails)
        expect_done(cluster_limit_rate(d->network, at, CRAWL_RATE));
    expect_eventually(has_bytes_stuck(d, at));
}

void unchoke(drill *d, cable at)
{
    if (d->can_slow_rails)
        expect_done(cluster_limit_rate(d->network, at, DRILL_RATE));
}

void lose_what_is_stuck(drill *d, cable at)
{
    if (d->can_slow_rails)
        expect_done(cluster_limit_rate(d->network, at, 0));
    unchoke(d, at);
}

void set_fault(drill *d, cable at, fault kind, bool is_broken)
{
    int reset = 0;
    switch (kind) {
    case FAULT_NIC_DOWN:
        expect_done(cluster_set_nic(d->network, at, !is_broken));
        break;
    case FAULT_PORT_DOWN:
        expect_done(cluster_set_port(d->network, at, !is_broken));
        break;
    case FAULT_BLACK_HOLE:
        expect_done(cluster_drop_all(d->network, at, is_broken));
        break;
    case FAULT_ONE_WAY:
        expect_done(cluster_drop_inbound(d->network, at, is_broken));
        break;
    case FAULT_LARGE_FRAMES_LOST:
        expect_done(cluster_drop_large_frames(d->network, at, is_broken));
        break;
    case FAULT_RESET:
        if (is_broken && !cluster_reset_connections(d->network, at, &reset))
            drill_skip(cluster_problem());
        expect(!is_broken || reset > 0);
        break;
    }
}

void strike(drill *d, cable at, fault kind)
{
    if (kind == FAULT_LARGE_FRAMES_LOST && !d->can_slow_rails)
        drill_skip("this kernel has no token bucket (tbf)");
    choke(d, at);
    set_fault(d, at, kind, true);
    if (kind != FAULT_LARGE_FRAMES_LOST)
        lose_what_is_stuck(d, at);
}

void mend(drill *d, cable at, fault kind)
{
    set_fault(d, at, kind, false);
    unchoke(d, at);
}

static void expect_end_carrying(drill *d, int rank, int peer, int rail)
{
    expect_eventually(drill_rail(d, rank, peer, rail).state == BELAY_RAIL_UP);
    uint64_t before = drill_rail(d, rank, peer, rail).bytes_received;
    expect_eventually(drill_rail(d, rank, peer, rail).bytes_received > before);
    expect_eventually(drill_rail(d, peer, rank, rail).bytes_sent > before);
    expect_eventually(drill_events(d, rank, peer, rail, BELAY_RAIL_UP) ==
                      drill_events(d, rank, peer, rail, BELAY_RAIL_DOWN));
}

void expect_carrying(drill *d, cable at)
{
    pair_list list = pairs_on(d, at);
    for (int i = 0; i < list.count; i++) {
        expect_end_carrying(d, list.pairs[i].near, list.pairs[i].far, at.rail);
        expect_end_carrying(d, list.pairs[i].far, list.pairs[i].near, at.rail);
    }
}

/* When it is short of CPU, Soft-RoCE garbles a retransmission now and then, which costs a rail. */
static int garbled(drill *d, int rank)
{
    return drill_logged(d, rank, "invalid request") + drill_logged(d, rank, "out of sequence");
}

static void expect_end_losses(drill *d, int rank, int peer, int rail, int losses)
{
    expect_eventually(drill_events(d, rank, peer, rail, BELAY_RAIL_DOWN) >= losses);
    expect_eventually((int)drill_rail(d, rank, peer, rail).failovers >= losses);
    expect_eventually((int)drill_rail(d, rank, peer, rail).failovers <=
                      losses + garbled(d, rank) + garbled(d, peer));
}

void expect_losses_between(drill *d, int rank, int peer, int rail, int losses)
{
    expect_end_losses(d, rank, peer, rail, losses);
    expect_end_losses(d, peer, rank, rail, losses);
}

void expect_losses(drill *d, cable at, int losses)
{
    pair_list list = pairs_on(d, at);
    for (int i = 0; i < list.count; i++)
        expect_losses_between(d, list.pairs[i].near, list.pairs[i].far, at.rail, losses);
}

void expect_replays(drill *d, cable at)
{
    if (d->can_slow_rails)
        expect_eventually(inbound_total(d, at).replays > 0);
}

void expect_failover_and_back(drill *d, cable at, fault kind)
{
    expect_carrying(d, at);
    strike(d, at, kind);
    drill_await_rounds(d, 1);
    expect_losses(d, at, 1);
    expect_replays(d, at);

    if (kind != FAULT_RESET) {
        rank_pair pair = pairs_on(d, at).pairs[0];
        belay_rail_stats lost = drill_rail(d, pair.far, pair.near, at.rail);
        expect_equal(lost.state, BELAY_RAIL_DOWN);
        expect_equal(lost.bytes_unacked, 0);
        mend(d, at, kind);
    }
    expect_carrying(d, at);
    expect_losses(d, at, 1);
}
