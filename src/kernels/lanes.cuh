/* The schedule kernel. In each step a lane waits for its messages and for room, makes the moves,
 * and signals. Thread p of a lane does all the talking to peer p. */
#pragma once

#include "kernels/halt.cuh"
#include "kernels/moves.cuh"

/* A thread's conversation with its peer. In shared memory, since the moves need the registers. */
struct conversation {
    peer_mailboxes mailboxes;
    lane_counters counters;
};

struct block_memory {
    kernel_program program;
    lane_slots slots[LANES_PER_BLOCK];
    conversation conversations[LANES_PER_BLOCK][KERNEL_RANKS_MAX];
};

struct lane {
    const schedule_args &args;
    block_memory &shared;

    __device__ uint32_t thread() const
    {
        return threadIdx.x % LANE_THREADS;
    }

    __device__ uint32_t in_block() const
    {
        return threadIdx.x / LANE_THREADS;
    }

    /* Few lanes spread over many blocks, and so over many SMs. */
    __device__ uint32_t number() const
    {
        return in_block() * gridDim.x + blockIdx.x;
    }

    __device__ bool has_peer() const
    {
        return thread() < uint32_t(args.op.size) && number() < args.lanes;
    }

    __device__ bool is_among(uint64_t peers) const
    {
        return thread() < KERNEL_RANKS_MAX && (peers >> thread() & 1);
    }

    __device__ conversation &talk() const
    {
        return shared.conversations[in_block()][thread()];
    }

    __device__ mailbox_lane &words(char *mailbox) const
    {
        return reinterpret_cast<mailbox_lane *>(mailbox)[number()];
    }

    __device__ char *slot(char *mailbox, uint32_t message) const
    {
        return mailbox + args.slots_offset +
               (number() * RING_SLOTS + message % RING_SLOTS) * args.slot_bytes;
    }

    /* A barrier of this lane alone: did every thread say yes? */
    __device__ bool all(bool yes) const
    {
        uint32_t result;
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.and.pred p, %2, %3, p;"
                     "  selp.u32 %0, 1, 0, p; }"
                     : "=r"(result)
                     : "r"(uint32_t(yes)), "r"(in_block() + 1), "n"(LANE_THREADS)
                     : "memory");
        return result;
    }
};

/* A round's share of the buffer, in bytes. */
struct round_span {
    uint64_t offset;
    uint32_t bytes;
    uint32_t piece;

    __device__ uint32_t part_bytes(uint32_t part) const
    {
        return min(piece, bytes - min(bytes, part * piece));
    }
};

__device__ inline bool await_message(const lane &me)
{
    conversation &talk = me.talk();
    mailbox_lane &in = me.words(talk.mailboxes.in);
    const uint32_t received = talk.counters.received;
    me.shared.slots[me.in_block()].from[me.thread()] = me.slot(talk.mailboxes.in, received);
    /* Acquire: with the lane's barrier, it puts every thread's loads after the sender's stores. */
    return await(me.args.op, me.thread(),
                 [&] { return system_wide(in.sent).load(cuda::memory_order_acquire) != received; });
}

__device__ inline bool await_room(const lane &me, uint32_t bytes)
{
    conversation &talk = me.talk();
    mailbox_lane &in = me.words(talk.mailboxes.in);
    const uint32_t sent = talk.counters.sent;
    if (!await(me.args.op, me.thread(),
               [&] { return sent - system_wide(in.consumed).load(relaxed) < RING_SLOTS; }))
        return false;
    me.words(talk.mailboxes.out).labels[sent % RING_SLOTS] = {me.args.op.signature, bytes};
    me.shared.slots[me.in_block()].to[me.thread()] = me.slot(talk.mailboxes.out, sent);
    return true;
}

/* A length is never taken from a peer, so the check can overlap with the moves. It comes before
 * anything that they made is signalled. */
__device__ inline bool check_message(const lane &me)
{
    conversation &talk = me.talk();
    slot_label &label = me.words(talk.mailboxes.in).labels[talk.counters.received % RING_SLOTS];
    uint64_t *words = reinterpret_cast<uint64_t *>(&label.signature);
    return check_signature(me.args.op, me.thread(), system_wide(words[0]).load(relaxed),
                           system_wide(words[1]).load(relaxed));
}

__device__ inline void signal_peer(const lane &me, bool has_sent, bool has_received)
{
    conversation &talk = me.talk();
    mailbox_lane &out = me.words(talk.mailboxes.out);
    /* Every load from the slot has returned: the stores that needed it came before the barrier. */
    if (has_received)
        system_wide(out.consumed).store(++talk.counters.received, relaxed);
    /* Release, after the lane's barrier: it covers every thread's stores, for any GPU or host. */
    if (has_sent)
        system_wide(out.sent).store(++talk.counters.sent, cuda::memory_order_release);
}

template <class Element>
__device__ inline bool run_step(const lane &me, uint32_t index, const round_span &span)
{
    const kernel_op &op = me.args.op;
    const kernel_program &program = me.shared.program;
    const program_step &step = program.steps[index];

    bool ok = true;
    if (me.is_among(step.receivers))
        ok = await_room(me, span.part_bytes(program.part_sent[index][me.thread()]));
    if (ok && me.is_among(step.senders))
        ok = await_message(me);
    if (!me.all(ok))
        return false;

    for (uint32_t i = step.first_move; i < step.first_move + step.moves; i++) {
        const schedule_move &move = program.moves[i];
        uint64_t offset = span.offset + move.part * span.piece;
        make_move<Element>({program.ports + move.first_port, move.sources, move.destinations,
                            me.shared.slots[me.in_block()], op.send + offset, op.recv + offset,
                            op.signature.redop, op.size},
                           me.thread(), span.part_bytes(move.part));
    }

    /* A lane's first message from each peer is enough: the rest follow it in order. */
    bool is_first_round = span.offset < uint64_t(me.args.lanes) * program.parts * span.piece;
    if (is_first_round && me.is_among(step.senders))
        ok = check_message(me);
    /* For a kernel that never has to wait. */
    if (!is_first_round && index == 0 && me.thread() == LANE_THREADS - 1)
        ok = !is_halted(op, gpu_clock(), -1);
    if (!me.all(ok))
        return false;

    if (me.is_among(step.receivers | step.senders))
        signal_peer(me, me.is_among(step.receivers), me.is_among(step.senders));
    return true;
}

template <class Element> __device__ inline void run_rounds(const lane &me)
{
    const uint64_t total = me.args.op.signature.count * sizeof(typename Element::stored);
    const uint32_t round_bytes = me.args.piece_bytes * me.shared.program.parts;
    uint64_t offset = uint64_t(me.number()) * round_bytes;
    /* With no elements there is still one round, for the signatures. */
    do {
        round_span span{offset, uint32_t(min(uint64_t(round_bytes), total - offset)),
                        me.args.piece_bytes};
        for (uint32_t step = 0; step < me.shared.program.step_count; step++)
            if (!run_step<Element>(me, step, span))
                return;
        offset += uint64_t(me.args.lanes) * round_bytes;
    } while (offset < total);
}

template <class Element> __device__ inline void run_lanes(const schedule_args &args)
{
    __shared__ block_memory shared;
    const lane me{args, shared};
    kernel_tables &tables = *args.tables;

    const uint4 *program = reinterpret_cast<const uint4 *>(&tables.programs[args.algorithm]);
    static_assert(sizeof(kernel_program) <= LANE_THREADS * sizeof(uint4));
    if (threadIdx.x < sizeof(kernel_program) / sizeof(uint4))
        reinterpret_cast<uint4 *>(&shared.program)[threadIdx.x] = program[threadIdx.x];
    if (me.has_peer())
        me.talk() = {tables.mailboxes[me.thread()], tables.counters[me.number()][me.thread()]};

    if (begin_operation(args.op) && me.number() < args.lanes)
        run_rounds<Element>(me);

    if (me.has_peer())
        tables.counters[me.number()][me.thread()] = me.talk().counters;
    end_operation(args.op, [] {});
}
