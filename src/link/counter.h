/* A rail's counters. The holder of the engine lock writes them; any thread reads them. */
#pragma once

#include <belay.h>
#include <stdatomic.h>

typedef _Atomic uint64_t counter;

typedef struct rail_counters {
    counter state; /* a belay_rail_state */
    counter bytes_sent;
    counter bytes_received;
    counter bytes_unacked;
    counter replays;
    counter failovers;
} rail_counters;

static inline uint64_t counter_get(const counter *value)
{
    return atomic_load_explicit(value, memory_order_relaxed);
}

static inline void counter_set(counter *value, uint64_t to)
{
    atomic_store_explicit(value, to, memory_order_relaxed);
}

/* There is one writer, so no locked instruction is needed. */
static inline void counter_add(counter *value, uint64_t amount)
{
    counter_set(value, counter_get(value) + amount);
}

static inline void counter_subtract(counter *value, uint64_t amount)
{
    counter_set(value, counter_get(value) - amount);
}

static inline void counters_read(const rail_counters *counters, belay_rail_stats *stats)
{
    stats->state = (belay_rail_state)counter_get(&counters->state);
    stats->bytes_sent = counter_get(&counters->bytes_sent);
    stats->bytes_received = counter_get(&counters->bytes_received);
    stats->bytes_unacked = counter_get(&counters->bytes_unacked);
    stats->replays = counter_get(&counters->replays);
    stats->failovers = counter_get(&counters->failovers);
}
