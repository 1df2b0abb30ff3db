/* A packet: 12 bytes of data and the number of their round, which is all the flag that they need.
 */
#pragma once

#include "kernels/layout.h"
#include "kernels/vectors.cuh"

/* As one 128-bit access, which no link may split. */
__device__ inline void store_packet(uint4 *to, uint32_t a, uint32_t b, uint32_t c, uint32_t round)
{
    asm volatile("{ .reg .b64 low, high; .reg .b128 packet;"
                 "  mov.b64 low, {%1, %2}; mov.b64 high, {%3, %4}; mov.b128 packet, {low, high};"
                 "  st.relaxed.sys.global.b128 [%0], packet; }" ::"l"(to),
                 "r"(a), "r"(b), "r"(c), "r"(round)
                 : "memory");
}

__device__ inline uint4 load_packet(const uint4 *from)
{
    uint4 packet;
    asm volatile("{ .reg .b64 low, high; .reg .b128 packet;"
                 "  ld.relaxed.sys.global.b128 packet, [%4]; mov.b128 {low, high}, packet;"
                 "  mov.b64 {%0, %1}, low; mov.b64 {%2, %3}, high; }"
                 : "=r"(packet.x), "=r"(packet.y), "=r"(packet.z), "=r"(packet.w)
                 : "l"(from)
                 : "memory");
    return packet;
}

/* The data of packet `index`, where a buffer is cut into packets from its start. */
__device__ inline uint4 load_payload(const char *buffer, uint32_t index, uint32_t end)
{
    const uint32_t at = index * PAYLOAD_BYTES;
    if ((uintptr_t(buffer) | end) % 4)
        return load_ragged(buffer + at, min(end - at, PAYLOAD_BYTES));
    const uint32_t *words = reinterpret_cast<const uint32_t *>(buffer + at);
    return {__ldcg(words), at + 4 < end ? __ldcg(words + 1) : 0,
            at + 8 < end ? __ldcg(words + 2) : 0};
}

__device__ inline void store_payload(char *buffer, uint32_t index, uint32_t end, uint4 data)
{
    const uint32_t at = index * PAYLOAD_BYTES;
    if ((uintptr_t(buffer) | end) % 4)
        return store_ragged(buffer + at, min(end - at, PAYLOAD_BYTES), data);
    uint32_t *words = reinterpret_cast<uint32_t *>(buffer + at);
    __stcg(words, data.x);
    if (at + 4 < end)
        __stcg(words + 1, data.y);
    if (at + 8 < end)
        __stcg(words + 2, data.z);
}
