/* A lane of a flat collective: where its pieces and slots are, and how it meets its peers.
 *
 * A lane goes through its rounds in steps, and meets the same lane of every peer after each. A step
 * reads the half of the slots that the step before wrote, and writes the other half: every peer has
 * been to the last meeting, so it has finished with that. The count of steps runs on from one
 * operation to the next.
 *
 * A lane has four warps, so every instruction between two meetings adds to a round's time. */
#pragma once

#include "kernels/lanes.cuh"

struct flat_lane {
    const kernel_context &context;
    const collective_work &work;
    uint32_t round_bytes;
    uint32_t piece_bytes;
    char *areas;          /* this lane's at rank 0 */
    uint64_t rank_stride; /* from one rank's piece to the next, in a buffer that has them all */
    uint64_t position;    /* of this round: the offset of the first piece */
    uint32_t step;
    bool has_met;
    bool offers; /* its buffers, which are in windows */
    bool is_in_windows;

    __device__ uint32_t stride() const
    {
        return round_bytes * work.lanes;
    }

    __device__ bool is_allreduce() const
    {
        return work.signature.kind == OP_ALLREDUCE;
    }

    /* Does a round have a second step, which hands the reduced pieces out? Two ranks both reduce
     * all of it instead: that moves the same bytes, with half the meetings. */
    __device__ bool shares() const
    {
        return is_allreduce() && context.size > 2;
    }

    __device__ bool is_peer(uint32_t rank) const
    {
        return rank < uint32_t(context.size) && rank != uint32_t(context.rank);
    }

    __device__ char *area(uint32_t owner) const
    {
        return areas + uint64_t(owner) * context.staging_stride;
    }

    __device__ flat_note &note(uint32_t owner, uint32_t sender) const
    {
        return reinterpret_cast<flat_note *>(area(owner))[sender];
    }

    /* The one that this step writes, or reads. Between two ranks, it is the whole half. */
    __device__ char *slot(uint32_t owner, uint32_t sender, bool is_written) const
    {
        return area(owner) +
               (uint32_t(FLAT_NOTES_BYTES) + (step + !is_written) % 2 * FLAT_ROUND_BYTES +
                sender * piece_bytes % FLAT_ROUND_BYTES);
    }

    __device__ uint64_t offset(uint32_t rank) const
    {
        return position + rank * rank_stride;
    }

    __device__ uint32_t length(uint32_t rank) const
    {
        return piece_length(work.segment_bytes, is_allreduce() ? offset(rank) : position,
                            piece_bytes);
    }

    __device__ const flat_label &label_from(uint32_t peer) const
    {
        return note(context.rank, peer).labels[(step + 1) % 2];
    }

    /* Each warp has a job, so that they overlap: to signal, to wait, to look for a halt, and to
     * fetch the next round's input. */
    __device__ bool meet(bool ends_round)
    {
        const uint32_t job = lane_thread() / WARP_THREADS;
        const uint32_t rank = lane_thread() % WARP_THREADS;
        lane_agrees(true);
        step++;
        bool ok = true;
        /* The release covers every thread's stores, and the acquire every thread's loads. */
        if (job == 0 && is_peer(rank))
            system_wide(note(rank, context.rank).step).store(step, cuda::memory_order_release);
        else if (job == 1 && is_peer(rank))
            ok = await_peer(rank);
        else if (job == 2 && rank == 0)
            ok = !is_halted(context, -1, 0);
        else if (job == 3 && ends_round &&
                 rank < (work.signature.kind == OP_ALLGATHER || !rank_stride ? 1 : context.size))
            prefetch_piece(rank);
        has_met = true;
        return lane_agrees(ok);
    }

    __device__ bool await_peer(uint32_t peer) const
    {
        const auto theirs = system_wide(note(context.rank, peer).step);
        return await(
                   context, peer,
                   [&] { return int32_t(theirs.load(cuda::memory_order_acquire) - step) >= 0; }) &&
               (has_met || check_signature(context, peer, signature_words::of(work.signature),
                                           signature_words::read(label_from(peer).signature)));
    }

    __device__ void prefetch_piece(uint32_t rank) const
    {
        flat_lane later = *this;
        later.position += stride();
        prefetch(work.send + later.offset(rank), later.length(rank));
    }
};
