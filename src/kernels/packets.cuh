/* The packet kernel: every rank stores its input into every peer, and reduces what arrives. One
 * trip over the link and no fence, for twice the bytes.
 *
 * Two areas suffice: a rank that is in round r + 2 has had every peer's signature of round r + 1,
 * so every peer has left round r. */
#pragma once

#include "kernels/arithmetic.cuh"
#include "kernels/halt.cuh"

/* Peers whose packets are loaded together, so that their latencies overlap. */
constexpr int packet_batch = 4;

struct packet_round {
    const packet_args &args;
    uint32_t number;

    __device__ packet *place(int receiver, int sender, uint32_t index) const
    {
        packet *area = reinterpret_cast<packet *>(args.areas + receiver * args.area_stride);
        return area + ((number % 2) * args.op.size + sender) * args.capacity + index;
    }

    __device__ void store(packet *to, uint64_t payload) const
    {
        uint64_t stamp = uint64_t(number) << 32;
        asm volatile("st.relaxed.sys.global.v2.b64 [%0], {%1, %2};" ::"l"(to),
                     "l"(stamp | uint32_t(payload)), "l"(stamp | payload >> 32)
                     : "memory");
    }

    __device__ void send(int peer, uint32_t index, uint64_t payload) const
    {
        store(place(peer, args.op.rank, index), payload);
    }

    __device__ bool peek(int peer, uint32_t index, uint64_t &payload) const
    {
        uint64_t low;
        uint64_t high;
        asm volatile("ld.relaxed.sys.global.v2.b64 {%0, %1}, [%2];"
                     : "=l"(low), "=l"(high)
                     : "l"(place(args.op.rank, peer, index))
                     : "memory");
        payload = high << 32 | uint32_t(low);
        return low >> 32 == number && high >> 32 == number;
    }

    __device__ bool receive(int peer, uint32_t index, uint64_t &payload) const
    {
        return await(args.op, peer, [&] { return peek(peer, index, payload); });
    }
};

/* Eight bytes of the user's buffer, which may be its ragged end or be aligned to an element only.
 */
template <class Bits> __device__ inline uint64_t load_payload(const char *from, uint32_t left)
{
    if (left >= PACKET_PAYLOAD && uintptr_t(from) % PACKET_PAYLOAD == 0)
        return *reinterpret_cast<const uint64_t *>(from);
    uint64_t payload = 0;
    for (uint32_t at = 0; at < min(left, PACKET_PAYLOAD); at += sizeof(Bits))
        payload |= uint64_t(*reinterpret_cast<const Bits *>(from + at)) << 8 * at;
    return payload;
}

template <class Bits>
__device__ inline void store_payload(char *to, uint32_t left, uint64_t payload)
{
    if (left >= PACKET_PAYLOAD && uintptr_t(to) % PACKET_PAYLOAD == 0) {
        *reinterpret_cast<uint64_t *>(to) = payload;
        return;
    }
    for (uint32_t at = 0; at < min(left, PACKET_PAYLOAD); at += sizeof(Bits))
        *reinterpret_cast<Bits *>(to + at) = Bits(payload >> 8 * at);
}

/* Replaces this rank's payload with the result. */
template <class Element>
__device__ inline bool reduce_packet(const packet_round &round, uint32_t index, uint64_t &payload)
{
    const kernel_op &op = round.args.op;
    accumulator<Element, uint64_t> total;
    for (int first = 0; first < op.size; first += packet_batch) {
        uint64_t payloads[packet_batch];
        bool has_come[packet_batch];
#pragma unroll
        for (int i = 0; i < packet_batch; i++) {
            int rank = first + i;
            payloads[i] = payload;
            has_come[i] =
                rank >= op.size || rank == op.rank || round.peek(rank, index, payloads[i]);
        }
#pragma unroll
        for (int i = 0; i < packet_batch; i++) {
            int rank = first + i;
            if (!has_come[i] && !round.receive(rank, index, payloads[i]))
                return false;
            if (rank == 0)
                total.start(payloads[i]);
            else if (rank < op.size)
                total.add(op.signature.redop, payloads[i]);
        }
    }
    payload = total.finish(op.signature.redop, op.size);
    return true;
}

__device__ inline void check_peer(const packet_round &round, int peer, uint32_t packets_used)
{
    const packet_args &args = round.args;
    /* Restamps one unused packet a round, so that none is old enough to look new when the round's
     * number wraps. */
    uint32_t aging = round.number / 2 % args.capacity;
    if (aging >= packets_used)
        round.store(round.place(args.op.rank, peer, aging), 0);

    uint64_t count;
    uint64_t rest;
    bool has_come = await(args.op, peer, [&] {
        bool has_count = round.peek(peer, 0, count);
        return round.peek(peer, 1, rest) && has_count;
    });
    if (has_come)
        check_signature(args.op, peer, count, rest);
}

template <class Element> __device__ inline void exchange_packets(const packet_round &round)
{
    using Bits = element_bits<Element>;
    const kernel_op &op = round.args.op;
    const uint32_t bytes = op.signature.count * sizeof(Bits);
    const uint32_t start = (blockIdx.x * blockDim.x + threadIdx.x) * PACKET_PAYLOAD;
    const uint32_t stride = gridDim.x * blockDim.x * PACKET_PAYLOAD;
    auto index_of = [](uint32_t offset) { return SIGNATURE_PACKETS + offset / PACKET_PAYLOAD; };

    /* The last threads see to the signatures; in a small operation they have no data. */
    const int own_peer = blockDim.x - 1 - threadIdx.x;
    const bool has_peer = blockIdx.x == 0 && own_peer < op.size && own_peer != op.rank;
    if (has_peer) {
        round.send(own_peer, 0, signature_word(op.signature, 0));
        round.send(own_peer, 1, signature_word(op.signature, 1));
    }
    for (uint32_t at = start; at < bytes; at += stride) {
        uint64_t payload = load_payload<Bits>(op.send + at, bytes - at);
        for (int step = 1, peer = op.rank; step < op.size; step++) {
            peer = peer + 1 == op.size ? 0 : peer + 1;
            round.send(peer, index_of(at), payload);
        }
    }

    if (has_peer)
        check_peer(round, own_peer, index_of(bytes + PACKET_PAYLOAD - 1));
    for (uint32_t at = start; at < bytes; at += stride) {
        uint64_t payload = load_payload<Bits>(op.send + at, bytes - at);
        if (!reduce_packet<Element>(round, index_of(at), payload))
            return;
        store_payload<Bits>(op.recv + at, bytes - at, payload);
    }
}

template <class Element> __device__ inline void run_packets(const packet_args &args)
{
    auto rounds = device_wide(args.op.state->packet_round);
    const packet_round round{args, rounds.load(relaxed) + 1};
    if (begin_operation(args.op))
        exchange_packets<Element>(round);
    end_operation(args.op, [&] { rounds.store(round.number, relaxed); });
}
