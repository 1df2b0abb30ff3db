/* Sixteen bytes of a user's buffer, which may be its ragged end or have any alignment. */
#pragma once

#include <cuda/std/cstdint>

constexpr uint32_t vector_bytes = sizeof(uint4);

/* Whole words where that can be done, and else bytes. */
__device__ __noinline__ uint4 load_ragged(const char *from, uint32_t left)
{
    uint32_t words[4] = {};
    if ((uintptr_t(from) | min(left, vector_bytes)) % 4 == 0) {
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            if (4 * i < left)
                words[i] = __ldcg(reinterpret_cast<const uint32_t *>(from) + i);
    } else {
#pragma unroll
        for (uint32_t i = 0; i < vector_bytes; i++)
            if (i < left)
                words[i / 4] |= uint32_t(uint8_t(__ldcg(from + i))) << 8 * (i % 4);
    }
    return {words[0], words[1], words[2], words[3]};
}

__device__ __noinline__ void store_ragged(char *to, uint32_t left, uint4 value)
{
    const uint32_t words[4] = {value.x, value.y, value.z, value.w};
    if ((uintptr_t(to) | min(left, vector_bytes)) % 4 == 0) {
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            if (4 * i < left)
                __stcg(reinterpret_cast<uint32_t *>(to) + i, words[i]);
    } else {
#pragma unroll
        for (uint32_t i = 0; i < vector_bytes; i++)
            if (i < left)
                __stcg(to + i, char(words[i / 4] >> 8 * (i % 4)));
    }
}

/* The vector at `at` of a buffer that ends at `end`. Past the end, nothing is touched. */
__device__ inline uint4 load_vector(const char *buffer, uint32_t at, uint32_t end)
{
    if (at >= end)
        return {};
    if (end - at >= vector_bytes && uintptr_t(buffer) % vector_bytes == 0)
        return __ldcg(reinterpret_cast<const uint4 *>(buffer + at));
    return load_ragged(buffer + at, end - at);
}

__device__ inline void store_vector(char *buffer, uint32_t at, uint32_t end, uint4 value)
{
    if (at >= end)
        return;
    if (end - at >= vector_bytes && uintptr_t(buffer) % vector_bytes == 0)
        __stcg(reinterpret_cast<uint4 *>(buffer + at), value);
    else
        store_ragged(buffer + at, end - at, value);
}
