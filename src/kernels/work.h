/* What kernels are told: their arguments. Both C and CUDA include it.
 *
 * A launch's arguments describe it whole, so a graph can replay it with nothing from the host. They
 * start with a launch_header, from which offsets lead to the parts of variable size. */
#pragma once

#include <belay/device_layout.h>

#include "coll/schedule.h"
#include "kernels/layout.h"

/* CUDA's limit. A launch passes only as many bytes as it uses. */
#define ARGUMENTS_MAX 32752
/* The limit of all but the general kernel. */
#define ARGUMENTS_FEW 4096

typedef struct kernel_context {
    kernel_state *state;
    kernel_page *page;
    char *staging; /* rank r's is at staging + r * staging_stride */
    uint32_t staging_stride;
    uint32_t packets_offset;
    uint32_t packet_capacity;
    uint32_t flat_offset;
    uint32_t cell;
    int8_t rank;
    int8_t size;
    uint8_t holds; /* on_failure=hold */
    uint8_t is_captured;
} kernel_context;

typedef struct mailbox_map {
    uint64_t proxied; /* a bit for each peer behind the proxy */
    char *proxy_memory;
    uint32_t proxy_stride;
    uint32_t scratch_offset;
    uint32_t scratch_bytes; /* of each lane */
    mailbox_shape direct[MAILBOX_KINDS];
    mailbox_shape proxy[MAILBOX_KINDS];
    envelope_shape envelopes;
} mailbox_map;

typedef enum packet_mode {
    PACKETS_NONE,
    PACKETS_COPY,
    PACKETS_REDUCE,
    PACKETS_REDUCE_AND_SHARE /* each rank reduces its segment, and hands it out in a second round */
} packet_mode;

/* A collective as a direct exchange of segments. Ranges of ranks include this one. */
typedef struct packet_plan {
    uint32_t segment_bytes;
    uint32_t total_bytes; /* no segment goes past it */
    uint32_t send_stride; /* from one rank's segment to the next; 0: all have the same */
    uint32_t recv_stride;
    uint8_t first_receiver;
    uint8_t receivers;
    uint8_t first_sender;
    uint8_t senders;
    uint16_t mode;
    uint16_t is_short; /* or else in tiles */
} packet_plan;

typedef struct segment_extent {
    uint64_t offset;
    uint64_t bytes;
} segment_extent;

/* A schedule's arrays, as offsets. */
typedef struct kernel_program {
    uint16_t parts;
    uint16_t step_count;
    uint16_t steps;
    uint16_t moves;
    uint16_t ports;
    uint16_t messages;
} kernel_program;

typedef struct collective_work {
    op_signature signature;
    const char *send;
    char *recv;
    union {
        struct {
            uint64_t scalar;
            const void *device_scalar;
        };
        belay_device_guard *windows[2]; /* of send and recv, if is_in_windows */
    };
    packet_plan packets;

    /* Without packets: */
    uint64_t segment_bytes; /* of the longest */
    uint32_t piece_bytes;
    uint16_t lanes;
    uint16_t extents; /* the offset of an alltoallv's: send's, then recv's */
    kernel_program program;
    uint8_t element_bytes;
    uint8_t is_flat; /* it has no program */
    uint8_t is_in_windows;
    uint8_t is_aligned; /* does every segment start at a multiple of 16? */
} collective_work;

typedef struct transfer_work {
    char *buffer;
    uint64_t bytes;
    uint32_t piece_bytes;
    uint32_t is_short; /* it goes in packets, behind its envelope */
} transfer_work;

/* The sends to one peer, or the receives from one, and the lanes that do them in order. */
typedef struct channel_work {
    uint16_t peer;
    uint16_t is_send;
    uint16_t first_lane;
    uint16_t lanes;
    uint16_t transfers; /* an offset */
    uint16_t transfer_count;
} channel_work;

/* For the copy engine: one step of one round of the launch's only collective. */
typedef struct lone_step {
    uint64_t round_offset;
    uint64_t from_second_slot; /* a bit for each peer */
    uint64_t to_second_slot;
    uint32_t slots_offset; /* in staging memory, of [sender][RING_SLOTS] slots */
    uint32_t slot_bytes;   /* 0: the launch is no such step */
    uint16_t step;
    uint16_t skips_copies; /* the stream makes them */
} lone_step;

#define ONE_SIDED_PER_LAUNCH 32
#define PUT_BLOCKS_PER_SM 2

/* A put or a wait. A launch's follow its header. */
typedef struct one_sided_work {
    belay_device_window window;
    const char *send;
    char *destination; /* NULL if the way is through the proxy */
    uint64_t count;    /* of bytes, or of signals */
    uint64_t offset;   /* if is_next: see one_sided_note_posted */
    uint32_t place;
    int32_t peer;
    int32_t signal;
    uint32_t is_next;
} one_sided_work;

typedef struct one_sided_launch {
    uint32_t piece_bytes;
    uint16_t count; /* 0: the launch has none, and else nothing but these */
    uint8_t is_put;
    uint8_t uses_stream; /* to copy or wait, ahead of the kernel */
} one_sided_launch;

/* The first blocks run the collectives one after another, and the rest the channels side by side.
 */
typedef struct launch_header {
    kernel_context context;
    mailbox_map mailboxes;
    uint16_t bytes; /* of the arguments, a multiple of 16 */
    uint16_t collective_blocks;
    uint16_t collectives; /* an offset */
    uint16_t collective_count;
    uint16_t channels; /* an offset */
    uint16_t channel_count;
    uint16_t packet_rounds;
    uint16_t has_short_transfers_only; /* so few that short_arguments hold them */
    lone_step lone;
    one_sided_launch one_sided;
} __attribute__((aligned(16))) launch_header;

/* For the kernels that run one collective, in packets or flat. */
typedef struct single_arguments {
    kernel_context context;
    collective_work work;
} single_arguments;

#define SHORT_TRANSFERS_MAX 16

typedef struct short_transfer {
    char *buffer;
    uint32_t bytes;
    uint16_t peer;
    uint16_t is_send;
} short_transfer;

/* For a launch of short transfers, each on a channel of its own. */
typedef struct short_arguments {
    kernel_context context;
    envelope_shape envelopes;
    uint16_t count;
    uint16_t threads; /* of each transfer, in a block */
    short_transfer transfers[SHORT_TRANSFERS_MAX];
} short_arguments;

typedef struct finish_arguments {
    kernel_context context;
    op_signature signature;
    uint32_t turn;
    const copy_signals *signals[KERNEL_RANKS_MAX]; /* each rank's */
} finish_arguments;

/* X(name, type, operator): the reductions that have kernels of their own. */
#define TUNED_REDUCTIONS(X)                                                                        \
    X(f32_sum, BELAY_F32, BELAY_SUM)                                                               \
    X(f32_avg, BELAY_F32, BELAY_AVG)                                                               \
    X(f16_sum, BELAY_F16, BELAY_SUM)                                                               \
    X(f16_avg, BELAY_F16, BELAY_AVG)                                                               \
    X(bf16_sum, BELAY_BF16, BELAY_SUM)                                                             \
    X(bf16_avg, BELAY_BF16, BELAY_AVG)

#ifdef __CUDACC__
#define ON_BOTH_SIDES __host__ __device__ inline
#else
#define ON_BOTH_SIDES static inline
#endif

/* Where a sender's share is among its receiver's, which has none for itself. */
ON_BOTH_SIDES uint32_t index_among_peers(int receiver, int sender)
{
    return (uint32_t)(sender - (sender > receiver));
}

/* The copy engine's slot for this step's message from a peer, or to it. */
ON_BOTH_SIDES char *lone_step_slot(const launch_header *header, int peer, bool is_from)
{
    const kernel_context *context = &header->context;
    const lone_step *lone = &header->lone;
    int receiver = is_from ? context->rank : peer;
    uint64_t index =
        (uint64_t)index_among_peers(receiver, is_from ? peer : context->rank) * RING_SLOTS +
        ((is_from ? lone->from_second_slot : lone->to_second_slot) >> peer & 1);
    return context->staging + (uint64_t)receiver * context->staging_stride + lone->slots_offset +
           index * lone->slot_bytes;
}

ON_BOTH_SIDES uint32_t packet_rounds_of(const collective_work *work)
{
    return work->packets.mode == PACKETS_REDUCE_AND_SHARE ? 2 : 1;
}

/* A packet of a short collective has a thread for each rank, rounded up to 2 to this power. */
ON_BOTH_SIDES uint32_t short_shift(int ranks)
{
    return 1U + (ranks > 2) + (ranks > 4);
}

ON_BOTH_SIDES bool has_envelopes(const mailbox_map *map, int peer)
{
    return map->envelopes.packets && !(map->proxied >> peer & 1);
}

/* How far a round of a flat collective gets in a segment. */
ON_BOTH_SIDES uint32_t flat_round_bytes(const collective_work *work, int ranks)
{
    bool is_shared_out = work->signature.kind == OP_ALLREDUCE && ranks > 2;
    return work->piece_bytes * (uint32_t)(is_shared_out ? ranks : 1);
}

/* How much of a segment the piece at `offset` holds. */
ON_BOTH_SIDES uint32_t piece_length(uint64_t segment_bytes, uint64_t offset, uint32_t piece_bytes)
{
    if (offset >= segment_bytes)
        return 0;
    return segment_bytes - offset < piece_bytes ? (uint32_t)(segment_bytes - offset) : piece_bytes;
}

/* See schedule_message. `lowest` is the length of its lowest part. */
ON_BOTH_SIDES uint32_t message_length(uint32_t cells, uint32_t lowest, uint32_t piece_bytes)
{
    return cells == 1 || lowest == 0 ? lowest : cells * piece_bytes;
}

ON_BOTH_SIDES bool move_is_a_copy(const schedule_move *move, const schedule_port *ports, int redop)
{
    const schedule_port *first = &ports[move->first_port];
    return move->sources == 1 && !first[0].is_wide && !first[1].is_wide &&
           !(redop == BELAY_PREMUL_SUM && first->place == PORT_INPUT);
}
