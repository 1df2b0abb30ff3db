/* Which of two ranks' NICs are likely to reach each other. A handshake has the last word, so a
 * wrong guess costs a probe, while a missing one can cost the job. */
#include <string.h>

#include "link/nic.h"

/* Kept free of RDMA rails: control connections and the fall-back need them. */
#define TCP_RAILS_RESERVED 4

enum {
    LOWER,
    HIGHER
};

/* Worked out as the lower rank sees it, so that both ends agree. */
typedef struct pairing {
    const nic_list *lists[2];
    bool same_machine;
    transport_kind transport;
    int limit;
    int count;
    uint8_t ends[RAILS_MAX][2];
} pairing;

typedef struct pass {
    bool is_routed; /* between NICs that share a subnet with none of the other side's */
    int reused_max; /* how many of the two may already carry a rail */
} pass;

static const nic *nic_at(const pairing *state, int side, int index)
{
    return &state->lists[side]->nics[index];
}

static int count_at(const pairing *state, int side)
{
    return (int)state->lists[side]->count;
}

/* An interface is listed once for each of its addresses. */
static bool is_same_nic(const nic *a, const nic *b)
{
    return a->transport == b->transport && a->port == b->port && strcmp(a->name, b->name) == 0;
}

static bool is_usable(const pairing *state, int side, const nic *candidate)
{
    if (candidate->transport != state->transport)
        return false;
    bool is_tcp = candidate->transport == TRANSPORT_TCP;
    if (state->same_machine)
        return !is_tcp || address_is_loopback(&candidate->address);
    if (address_is_loopback(&candidate->address) ||
        (is_tcp && address_is_link_local(&candidate->address)))
        return false;

    /* An address that both machines have, like docker0's, leads each back to itself. */
    for (int i = 0; i < count_at(state, !side); i++)
        if (address_equals(&candidate->address, &nic_at(state, !side, i)->address))
            return false;
    return true;
}

static bool has_subnet_partner(const pairing *state, int side, const nic *candidate)
{
    for (int i = 0; i < count_at(state, side); i++) {
        const nic *own = nic_at(state, side, i);
        if (!is_same_nic(own, candidate) || !is_usable(state, side, own))
            continue;
        for (int j = 0; j < count_at(state, !side); j++) {
            const nic *other = nic_at(state, !side, j);
            if (is_usable(state, !side, other) &&
                address_shares_subnet(&own->address, &other->address))
                return true;
        }
    }
    return false;
}

static bool fits(const pairing *state, pass rule, const nic *low, const nic *high)
{
    if (low->address.version != high->address.version || !is_usable(state, LOWER, low) ||
        !is_usable(state, HIGHER, high))
        return false;

    bool low_is_used = false;
    bool high_is_used = false;
    for (int i = 0; i < state->count; i++) {
        bool has_low = is_same_nic(low, nic_at(state, LOWER, state->ends[i][LOWER]));
        bool has_high = is_same_nic(high, nic_at(state, HIGHER, state->ends[i][HIGHER]));
        if (has_low && has_high)
            return false;
        low_is_used |= has_low;
        high_is_used |= has_high;
    }
    if (low_is_used + high_is_used > rule.reused_max)
        return false;
    if (!rule.is_routed)
        return address_shares_subnet(&low->address, &high->address);
    /* No router leads from an InfiniBand subnet to a RoCE port. */
    return address_is_link_local(&low->address) == address_is_link_local(&high->address) &&
           !has_subnet_partner(state, LOWER, low) && !has_subnet_partner(state, HIGHER, high);
}

static void run_pass(pairing *state, pass rule)
{
    for (int low = 0; low < count_at(state, LOWER); low++) {
        for (int high = 0; high < count_at(state, HIGHER) && state->count < state->limit; high++) {
            if (!fits(state, rule, nic_at(state, LOWER, low), nic_at(state, HIGHER, high)))
                continue;
            state->ends[state->count][LOWER] = (uint8_t)low;
            state->ends[state->count][HIGHER] = (uint8_t)high;
            state->count++;
        }
    }
}

int nics_pair(const nic_list *own, const nic_list *peer, int own_is_lower_rank, int same_machine,
              rail_ends rails[RAILS_MAX])
{
    static const pass passes[] = {{false, 0}, {false, 1}, {true, 0},
                                  {true, 1},  {true, 2},  {false, 2}};
    int side = own_is_lower_rank ? LOWER : HIGHER;
    pairing state = {.same_machine = same_machine};
    state.lists[side] = own;
    state.lists[!side] = peer;

    /* RDMA ports are seldom dead ends, and a rail over them is dear: each needs only one. */
    state.transport = TRANSPORT_VERBS;
    state.limit = RAILS_MAX - TCP_RAILS_RESERVED;
    for (size_t i = 0; i < sizeof passes / sizeof *passes; i++)
        if (passes[i].reused_max < 2)
            run_pass(&state, passes[i]);

    state.transport = TRANSPORT_TCP;
    state.limit = same_machine ? state.count + 1 : RAILS_MAX;
    for (size_t i = 0; i < sizeof passes / sizeof *passes; i++)
        run_pass(&state, passes[i]);

    for (int i = 0; i < state.count; i++)
        rails[i] = (rail_ends){.own = state.ends[i][side], .peer = state.ends[i][!side]};
    return state.count;
}
