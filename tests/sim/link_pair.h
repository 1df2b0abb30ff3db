/* The two ends of a real peer_link on a simulated fabric, each with a user that sends numbered
 * chunks and checks every byte that it gets. An end runs only when an engine would: on news from a
 * wire or a dial, or at the alarm that it asked for. So a lost wake-up shows as a hang. */
#pragma once

#include "link/peer_link.h"
#include "sim/fabric.h"

#define SIM_CHUNK_MAX ((size_t)2 * STRIPE_FROM_BYTES)

typedef struct pair_plan {
    uint64_t seed;
    int rails;
    nanos rail_timeout;
    bool has_mixed_sizes; /* or else every chunk is full */
    nanos think_time;     /* the most that a user holds a chunk */
    uint32_t first_sequence;
} pair_plan;

typedef struct pair_end {
    struct link_pair *pair;
    int index;
    peer_link link;
    rail_counters counters[SIM_RAILS];
    nanos alarm;
    nanos paused_until; /* its process is stopped; its kernel and NIC are not */

    uint32_t to_send[CHANNEL_COUNT];
    uint32_t sent[CHANNEL_COUNT];
    uint32_t received[CHANNEL_COUNT];
    nanos holds_until[CHANNEL_COUNT];
    uint64_t received_bytes;
    nanos received_at;
    nanos longest_gap; /* between two chunks */

    int dials[SIM_RAILS];
    int losses[SIM_RAILS];
    int returns[SIM_RAILS];
} pair_end;

typedef struct link_pair {
    pair_plan plan;
    fabric net;
    pair_end ends[2];
    list_node calls;
    bool refuses_dials;
    bool hangs_up; /* the door of a halted rank completes each call, and then closes it */
    int polls;
} link_pair;

/* The rails start fast and healthy; change them before pair_start. */
link_pair *pair_new(const pair_plan *plan);
void pair_start(link_pair *pair);
void pair_free(link_pair *pair);

/* That end has this many more chunks to send. */
void pair_send(link_pair *pair, int end, link_channel channel, uint32_t chunks);
void pair_run_for(link_pair *pair, nanos duration);
/* Until every chunk has been received and acknowledged; it fails after `limit`. Returns how long.
 */
nanos pair_finish(link_pair *pair, nanos limit);

void pair_cut(link_pair *pair, int index, bool is_cut);
/* Tells one end, as the watchdog would. */
void pair_note_nic(link_pair *pair, int end, int index, bool is_up);

#define pair_expect(pair, condition)                                                               \
    ((condition) ? (void)0 : pair_fail(pair, __FILE__, __LINE__, "expected " #condition))
/* Names the seed. */
_Noreturn void pair_fail(const link_pair *pair, const char *file, int line, const char *what);
