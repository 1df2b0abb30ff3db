#include "member/motion.h"

#include <string.h>

size_t motion_bytes(int size)
{
    return sizeof(motion) + LOSS_REASONS * bits_words(size) * sizeof(uint64_t);
}

void motion_clear(motion *sum, int size)
{
    memset(sum, 0, motion_bytes(size));
    sum->votes.flags = UINT64_MAX;
    sum->votes.max_new = UINT32_MAX;
    sum->votes.host = -1;
}

void motion_add(motion *sum, const motion *other, int size)
{
    votes *to = &sum->votes;
    const votes *from = &other->votes;
    to->flags &= from->flags;
    to->topics |= from->topics;
    to->failed |= from->failed;
    to->max_new = from->max_new < to->max_new ? from->max_new : to->max_new;
    for (uint32_t i = 0; i < from->joiners && to->joiners + i < SPONSORS_MAX; i++)
        to->sponsors[to->joiners + i] = from->sponsors[i];
    to->joiners += from->joiners;
    if (from->host >= 0 && (to->host < 0 || from->host < to->host)) {
        to->host = from->host;
        to->id = from->id;
    }
    bits_merge(sum->lost, other->lost, LOSS_REASONS * bits_words(size));
}

bool motion_is_valid(const motion *given, int size)
{
    const votes *sum = &given->votes;
    for (uint32_t i = 0; i < sum->joiners && i < SPONSORS_MAX; i++)
        if (sum->sponsors[i] >= size)
            return false;
    for (loss_reason reason = 0; reason < LOSS_REASONS; reason++)
        if (motion_set(given, size, reason)[(size - 1) / 64] >> ((size - 1) % 64) > 1)
            return false;
    return sum->host >= -1 && sum->host < size && sum->joiners <= (uint32_t)size * UINT16_MAX;
}

loss_reason motion_loss(const motion *decided, int size, int rank)
{
    loss_reason reason = 0;
    while (reason < LOSS_REASONS && !bits_has(motion_set(decided, size, reason), rank))
        reason++;
    return reason;
}

bool motion_list_losses(const motion *decided, int size, uint64_t *set)
{
    bool has_grown = false;
    for (loss_reason reason = 0; reason < LOSS_REASONS; reason++)
        has_grown |= bits_merge(set, motion_set(decided, size, reason), bits_words(size));
    return has_grown;
}

bool quorum_is_met(const uint64_t *absent, const uint64_t *uncounted, int size)
{
    int present = size - bits_count(absent, bits_words(size));
    int counted = size - bits_count(uncounted, bits_words(size));
    if (2 * present != counted)
        return 2 * present > counted;
    return present > 0 && !bits_has(absent, bits_first_outside(uncounted, 0, size));
}
