/* Sets of ranks, for a group of any size: arrays of words with a bit for each rank. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline size_t bits_words(int size)
{
    return ((size_t)size + 63) / 64;
}

static inline bool bits_has(const uint64_t *set, int rank)
{
    return set[rank / 64] >> (rank % 64) & 1;
}

static inline void bits_add(uint64_t *set, int rank)
{
    set[rank / 64] |= (uint64_t)1 << (rank % 64);
}

static inline int bits_count(const uint64_t *set, size_t words)
{
    int count = 0;
    for (size_t i = 0; i < words; i++)
        count += __builtin_popcountll(set[i]);
    return count;
}

static inline bool bits_cover(const uint64_t *set, const uint64_t *part, size_t words)
{
    for (size_t i = 0; i < words; i++)
        if (part[i] & ~set[i])
            return false;
    return true;
}

/* True if the set has grown. */
static inline bool bits_merge(uint64_t *set, const uint64_t *other, size_t words)
{
    bool has_grown = !bits_cover(set, other, words);
    for (size_t i = 0; i < words && has_grown; i++)
        set[i] |= other[i];
    return has_grown;
}

/* The first rank from `from` on that is not in the set, or `limit` if there is none below that. */
static inline int bits_first_outside(const uint64_t *set, int from, int limit)
{
    while (from < limit && bits_has(set, from))
        from += set[from / 64] == UINT64_MAX ? 64 - from % 64 : 1;
    return from < limit ? from : limit;
}
