/* The memory that kernels share with the host and with each other. Both C and CUDA include it.
 *
 * Counters are 32 bits wide and wrap; they are compared by their difference. */
#pragma once

#include "coll/schedule.h"
#include "progress/signature.h"

#define KERNEL_RANKS_MAX 64
#define KERNEL_THREADS_MAX 1024

/* ---- Halting ----
 *
 * A kernel must not touch the user's buffers once abort has ended, yet reading the halt word costs
 * as much as a small allreduce. So a read that finds it clear is good for HALT_LEASE_NANOS. A
 * kernel stores `started`, then looks at the clock, and reads the word only if the lease has run
 * out. Some time after a halt, then, a kernel has either shown that it started or will see the
 * word. */
#define HALT_LEASE_NANOS 200000

/* In pinned host memory, one per communicator. Launches are counted from 1. */
typedef struct kernel_page {
    /* The host writes these. */
    uint32_t halt;
    uint32_t release; /* lets a stream go that on_failure=hold has parked */
    uint8_t host_padding[120];

    /* Kernels write these. `done` is stored also by a launch that gave up. */
    uint32_t started;
    uint32_t done;
    int32_t waiting_for; /* a rank, as a hint */
    uint32_t mismatch;   /* 1 + the rank that sent `theirs` where `own` was expected; or 0 */
    op_signature own;
    op_signature theirs;
} kernel_page;

/* In device memory, one per communicator. */
typedef struct kernel_state {
    uint64_t lease_start;  /* on the GPU's clock */
    uint32_t gave_up;      /* once set, every later kernel leaves at once */
    uint32_t packet_round; /* launches of the packet kernel so far */
    uint64_t polled_at;    /* keeps all but one of the waiting threads off the host's memory */
    uint32_t blocks_done;
    uint32_t mismatch_claimed;
} kernel_state;

/* What every kernel is told. */
typedef struct kernel_op {
    const char *send;
    char *recv;
    op_signature signature;
    kernel_state *state;
    kernel_page *page;
    uint32_t launch;
    uint32_t holds; /* on_failure=hold */
    int32_t rank;
    int32_t size;
} kernel_op;

/* ---- The packet kernel: small allreduces among GPUs that map each other's memory ----
 *
 * Each half of a packet is stored at once and carries the round's number, so it needs no fence and
 * no flag behind it. A rank's area holds [round % 2][sender][capacity] packets. */
typedef struct packet {
    uint32_t low;
    uint32_t low_round;
    uint32_t high;
    uint32_t high_round;
} __attribute__((aligned(16))) packet;

#define PACKET_PAYLOAD 8
#define SIGNATURE_PACKETS 2 /* they come first */

typedef struct packet_args {
    kernel_op op;
    char *areas; /* rank r's is at areas + r * area_stride */
    uint64_t area_stride;
    uint32_t capacity;
} packet_args;

/* ---- The schedule kernel: any schedule, to any peer ----
 *
 * Lanes of LANE_THREADS threads each run the schedule on rounds of their own, so that one lane's
 * waiting overlaps with the others' copying. A mailbox carries messages one way between two ranks.
 * It has a mailbox_lane for each lane, and then [lane][RING_SLOTS] slots. It is in the receiver's
 * GPU, or in pinned memory if the proxy carries it; the kernel cannot tell. */
#define LANE_THREADS 256
#define LANES_PER_BLOCK (KERNEL_THREADS_MAX / LANE_THREADS)
#define LANES_MAX 256
#define RING_SLOTS 2
#define PIECE_ALIGNMENT 512 /* what a warp moves at once */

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

typedef struct peer_mailboxes {
    char *in;
    char *out;
} peer_mailboxes;

typedef struct lane_counters {
    uint32_t sent;
    uint32_t received;
} lane_counters;

typedef struct program_step {
    uint64_t senders; /* a bit for each peer that this step receives from */
    uint64_t receivers;
    uint32_t first_move;
    uint32_t moves;
} program_step;

#define PROGRAM_STEPS_MAX 4
#define PROGRAM_MOVES_MAX (2 * KERNEL_RANKS_MAX)
#define PROGRAM_PORTS_MAX (6 * KERNEL_RANKS_MAX)

/* A schedule in device memory; each block copies it into its shared memory. */
typedef struct kernel_program {
    uint32_t parts;
    uint32_t step_count;
    program_step steps[PROGRAM_STEPS_MAX];
    uint8_t part_sent[PROGRAM_STEPS_MAX][KERNEL_RANKS_MAX];
    schedule_move moves[PROGRAM_MOVES_MAX];
    int8_t ports[PROGRAM_PORTS_MAX];
} __attribute__((aligned(16))) kernel_program;

/* The part of a rank's device memory that only its own kernels use. */
typedef struct kernel_tables {
    kernel_state state;
    peer_mailboxes mailboxes[KERNEL_RANKS_MAX];
    kernel_program programs[ALGORITHM_COUNT];
    lane_counters counters[LANES_MAX][KERNEL_RANKS_MAX];
} kernel_tables;

typedef struct schedule_args {
    kernel_op op;
    kernel_tables *tables;
    uint32_t algorithm;
    uint32_t lanes;        /* that this launch uses */
    uint32_t piece_bytes;  /* of a part, in this launch */
    uint32_t slot_bytes;   /* no less than that */
    uint32_t slots_offset; /* within a mailbox */
} schedule_args;
