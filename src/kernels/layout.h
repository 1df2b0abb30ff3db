/* The memory that kernels share with the host and with each other. Both C and CUDA include it.
 *
 * Counters are 32 bits wide and wrap; they are compared by their difference. */
#pragma once

#include "progress/signature.h"

#define KERNEL_RANKS_MAX 64
#define WARP_THREADS 32

/* ---- Launches ----
 *
 * A launch has a cell of its own until it has finished or, if it was captured, for as long as its
 * graph lives. A cell counts the runs of all the launches that have had it. */
#define CELLS_MAX 16384

/* A kernel must not touch the user's buffers once abort has ended, yet reading the halt word costs
 * as much as a small allreduce. So a read that finds it clear is good for this long. A kernel
 * stores `started`, then looks at the clock, and reads the word only if the lease has run out. Some
 * time after a halt, then, a kernel has either shown that it started or will see the word. */
#define HALT_LEASE_NANOS 200000

typedef struct host_cell {
    uint32_t started;
    uint32_t done;       /* stored also by a run that gave up */
    int32_t waiting_for; /* a rank, as a hint */
    uint32_t copies_done;
    /* For a launch of waits. The host stores the run's number in `gate`, to let the stream through
     * to the kernel. That shows which wait holds it up, and then releases `waiting_for`. */
    uint32_t gate;
    uint32_t place;
    uint64_t wanted;
    uint64_t count;
} host_cell;

/* In pinned host memory, one per communicator. */
typedef struct kernel_page {
    /* The host writes these. */
    uint32_t halt;
    uint32_t release; /* lets a stream go that on_failure=hold has parked */
    uint64_t hold_nanos;

    /* Kernels write the rest. 1 + the rank that sent `theirs` where `own` was expected; or 0. */
    uint32_t mismatch __attribute__((aligned(128)));
    uint32_t halted_peer; /* 1 + a rank whose halt has spoilt a copy engine's operation; or 0 */
    uint32_t has_stale_window; /* a replay has used a window that is destroyed */
    op_signature own;
    op_signature theirs;
    host_cell cells[CELLS_MAX] __attribute__((aligned(128)));
} kernel_page;

typedef struct device_cell {
    uint32_t runs;
    uint32_t blocks_done;
    uint32_t arrivals; /* at the barriers between a group's collectives; or pieces of puts */
} device_cell;

/* Launches that use the same channel run one after another: the collectives are one channel, and so
 * are the sends to each peer and the receives from each. */
#define COLLECTIVE_CHANNEL 0
#define TRANSFER_CHANNEL(peer, is_send) (1 + 2 * (peer) + (is_send))
#define CHANNELS_MAX (1 + 2 * KERNEL_RANKS_MAX)

/* ---- Packets ----
 *
 * A packet is stored at once and carries its round's number, so it needs no fence and no flag
 * behind it. A short operation's bytes are cut into packets in their order. In a longer one, a
 * thread turns three 16-byte vectors into four packets, and a warp's share is a tile. A rank's area
 * holds [round % 2][sender][capacity] packets; the first tile is for the signature. */
#define PACKET_BYTES 16
#define PAYLOAD_BYTES 12U
#define SHORT_RANKS_MAX 8
#define SHORT_THREADS_MAX 1024
#define TILE_PACKETS (4 * WARP_THREADS)
#define TILE_BYTES (3 * 16 * WARP_THREADS)

/* ---- Mailboxes ----
 *
 * Lanes of LANE_THREADS threads each work on rounds of their own, so that one lane's waiting
 * overlaps with the others' copying. A mailbox carries messages one way between two ranks. It has a
 * mailbox_lane for each lane, and then [lane][RING_SLOTS] slots. It is in the receiver's GPU, or in
 * pinned memory if the proxy carries it; a lane cannot tell. */
#define LANE_THREADS 128
#define LANES_PER_BLOCK 4
#define BLOCK_THREADS_MAX (LANE_THREADS * LANES_PER_BLOCK)
#define LANES_MAX 256
#define RING_SLOTS 2

typedef struct slot_label {
    op_signature signature;
    uint64_t bytes;
} slot_label;

/* The sender writes all of it, so that nobody polls across a bus. */
typedef struct mailbox_lane {
    uint32_t sent;     /* released after the slot and its label */
    uint32_t consumed; /* messages that the sender has taken from the opposite mailbox */
    slot_label labels[RING_SLOTS];
} __attribute__((aligned(128))) mailbox_lane;

typedef enum mailbox_kind {
    MAILBOX_COLLECTIVE,
    MAILBOX_TRANSFER,
    MAILBOX_KINDS
} mailbox_kind;

typedef struct mailbox_shape {
    uint32_t lanes;
    uint32_t slot_bytes;
    uint32_t bytes;
    /* In staging memory, of the first of the ranks' mailboxes. In a peer's share of the proxy's
     * memory, of the inbox; the outbox follows it. */
    uint32_t offset;
} mailbox_shape;

typedef struct lane_counters {
    uint32_t sent;
    uint32_t received;
} lane_counters;

/* ---- Envelopes; see envelopes.cuh ----
 *
 * A rank has a box for each rank, which only that rank writes: its count of the envelopes that it
 * has taken from this one, and then [RING_SLOTS][1 + packets] packets. */
#define RECEIPT_BYTES 128

typedef struct envelope_shape {
    uint32_t packets; /* a power of two; 0 if sends have no envelopes */
    uint32_t bytes;
    uint32_t offset; /* in staging memory, of the first box */
} envelope_shape;

/* ---- Flat collectives; see flat.cuh ----
 *
 * For each lane a rank has a note from each rank, and then two halves with a slot for each. */
#define FLAT_RANKS_MAX 8
#define FLAT_ROUND_BYTES 32768
#define FLAT_NO_WINDOW UINT64_MAX

/* Of an operation's first step: where the sender's input and output are, if in windows. */
typedef struct flat_label {
    op_signature signature;
    uint64_t windows[2];
    uint64_t offsets[2];
} flat_label;

typedef struct flat_note {
    uint32_t step; /* how many the sender has ended; released after its slots and label */
    flat_label labels[2];
} __attribute__((aligned(128))) flat_note;

#define FLAT_NOTES_BYTES (FLAT_RANKS_MAX * sizeof(flat_note))
#define FLAT_LANE_BYTES (FLAT_NOTES_BYTES + 2 * (size_t)FLAT_ROUND_BYTES)

/* The start of a rank's staging memory, which only its own kernels use. */
typedef struct kernel_state {
    uint64_t lease_start; /* on the GPU's clock */
    uint32_t gave_up;     /* once set, every later kernel leaves at once */
    uint32_t packet_round;
    uint64_t polled_at; /* keeps all but one of the waiting threads off the host's memory */
    uint32_t mismatch_claimed;
    uint32_t owners[CHANNELS_MAX]; /* 1 + the cell of the launch that runs on it; or 0 */
    uint32_t flat_steps[LANES_MAX];
    lane_counters envelopes[KERNEL_RANKS_MAX];
    device_cell cells[CELLS_MAX];
    lane_counters counters[MAILBOX_KINDS][KERNEL_RANKS_MAX][LANES_MAX];
} kernel_state;

/* ---- The copy engine's signals ----
 *
 * In pinned memory that neighbours share: a rank has one copy_signals for each rank. A stream waits
 * for either half of a word. The peer's stream sets the low half and this rank's clears it; only
 * the halt writes the high half, so a late signal cannot close a wait again. */
#define SIGNAL_OPEN 0x100000001ULL

typedef struct copy_signals {
    uint64_t is_full[RING_SLOTS];
    uint64_t is_free[RING_SLOTS];
    /* By turns, the peer's signature for an operation. */
    uint64_t has_signature[2];
    op_signature signatures[2];
    /* In a rank's entry for itself: set before the halt opens any wait, since its stream then goes
     * on to signal whatever is in its slots. */
    uint32_t has_failed;
} __attribute__((aligned(128))) copy_signals;
