/* Sends and receives among GPUs that can swap packets. Each send starts with an envelope, a packet
 * that tells its length. The data of a short one follows in packets, and that of a long one goes
 * through the mailbox: so two ends that disagree on the length still meet. */
#pragma once

#include "kernels/halt.cuh"
#include "kernels/packet.cuh"

/* A send or a receive, as the threads that share it see it. */
struct letter {
    uint32_t *counter;
    uint32_t *receipt; /* in the sender's memory */
    uint4 *slots;      /* in the receiver's */
    uint32_t packets;
    int peer;
    bool is_send;
    uint32_t number;

    __device__ static letter of(const kernel_context &context, const envelope_shape &shape,
                                int peer, bool is_send)
    {
        auto box = [&](bool is_peers) {
            return context.staging +
                   uint64_t(is_peers ? peer : context.rank) * context.staging_stride +
                   (shape.offset + (is_peers ? context.rank : peer) * shape.bytes);
        };
        lane_counters &counters = context.state->envelopes[peer];
        return {is_send ? &counters.sent : &counters.received,
                reinterpret_cast<uint32_t *>(box(!is_send)),
                reinterpret_cast<uint4 *>(box(is_send) + RECEIPT_BYTES),
                shape.packets,
                peer,
                is_send};
    }

    __device__ int channel() const
    {
        return TRANSFER_CHANNEL(peer, is_send);
    }

    __device__ uint4 *envelope() const
    {
        return slots + number % RING_SLOTS * (1 + packets);
    }

    __device__ bool await_room(const kernel_context &context) const
    {
        return await(context, peer,
                     [&] { return number - system_wide(*receipt).load(relaxed) <= RING_SLOTS; });
    }

    /* After a barrier of all that have read its packets. Their loads have returned by then. */
    __device__ void give_receipt() const
    {
        if (!is_send)
            system_wide(*receipt).store(number, relaxed);
    }

    /* By one thread. The sender also restamps a packet that is not used, so that none is old enough
     * to look new when the number wraps. */
    __device__ bool pass_envelope(const kernel_context &context, uint64_t bytes,
                                  bool is_short) const
    {
        uint4 *first = envelope();
        if (is_send) {
            if (!await_room(context))
                return false;
            store_packet(first, bytes, bytes >> 32, 0, number);
            const uint32_t index = number / RING_SLOTS & (packets - 1);
            if (!is_short || index * PAYLOAD_BYTES >= bytes)
                store_packet(first + 1 + index, 0, 0, 0, number);
            return true;
        }
        uint4 told;
        return await(context, peer, [&] { return (told = load_packet(first)).w == number; }) &&
               check_signature(context, peer, signature_words::of_transfer(bytes),
                               signature_words::of_transfer(uint64_t(told.y) << 32 | told.x));
    }

    /* This thread takes every `step`th packet from `index` on, `Unroll` of them at a time. */
    template <int Unroll>
    __device__ bool pass_data(const kernel_context &context, char *buffer, uint32_t bytes,
                              uint32_t index, uint32_t step) const
    {
        uint4 *first = envelope() + 1;
#pragma unroll 1
        for (; index * PAYLOAD_BYTES < bytes; index += Unroll * step) {
            uint4 data[Unroll];
            auto each = [&](auto visit) {
#pragma unroll
                for (int i = 0; i < Unroll; i++)
                    if (i == 0 || (index + i * step) * PAYLOAD_BYTES < bytes)
                        visit(index + i * step, data[i]);
            };
            auto have_come = [&] {
                uint32_t missing = 0;
                each([&](uint32_t at, uint4 &one) { one = load_packet(first + at); });
                each([&](uint32_t, uint4 &one) { missing |= one.w ^ number; });
                return !missing;
            };
            if (is_send) {
                each([&](uint32_t at, uint4 &one) { one = load_payload(buffer, at, bytes); });
                if (!await_room(context))
                    return false;
                each([&](uint32_t at, uint4 &one) {
                    store_packet(first + at, one.x, one.y, one.z, number);
                });
            } else {
                if (!await(context, -1, have_come))
                    return false;
                each([&](uint32_t at, uint4 &one) { store_payload(buffer, at, bytes, one); });
            }
        }
        return true;
    }
};
