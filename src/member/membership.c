#include "member/membership.h"

#include <string.h>

static void admit_joiners(const motion *decided, int parent_size, membership *group)
{
    const votes *sum = &decided->votes;
    uint64_t taken = 0;
    for (int rank = 0; rank < group->size; rank++)
        bits_add(&taken, group->slots[rank]);

    for (uint32_t i = 0; i < sum->joiners && i < SPONSORS_MAX && i < sum->max_new; i++) {
        if (group->size == RANKS_MAX ||
            motion_loss(decided, parent_size, sum->sponsors[i]) != LOSS_REASONS)
            continue;
        int slot = bits_first_outside(&taken, 0, RANKS_MAX);
        bits_add(&taken, slot);
        group->slots[group->size] = (uint8_t)slot;
        group->origins[group->size++] = (uint8_t)sum->sponsors[i];
    }
}

void membership_derive(const roster *parent, const uint8_t *parent_slots, const motion *decided,
                       membership *group)
{
    memset(group, 0, sizeof *group);
    for (int rank = 0; rank < parent->size; rank++) {
        loss_reason reason = motion_loss(decided, parent->size, rank);
        if (reason == LOSS_REASONS) {
            group->slots[group->size] = parent_slots[rank];
            group->origins[group->size++] = (uint8_t)rank;
            continue;
        }
        lost_rank *lost = &group->losses[group->loss_count++];
        *lost = (lost_rank){.pid = parent->cards[rank].pid,
                            .rank = (uint8_t)rank,
                            .slot = parent_slots[rank],
                            .reason = (uint16_t)reason};
        memcpy(lost->host, parent->cards[rank].host, sizeof lost->host);
    }
    group->old_count = group->size;
    admit_joiners(decided, parent->size, group);
}

bool invitation_read(const void *data, size_t bytes, invitation *read)
{
    if (bytes != sizeof *read)
        return false;
    memcpy(read, data, bytes);
    membership *group = &read->group;
    if (group->size > RANKS_MAX || read->rank < 1 || read->rank >= group->size ||
        group->loss_count < 0 || group->loss_count > RANKS_MAX || read->timeout < 0 ||
        read->timeout > NANOS_NEVER)
        return false;
    for (int rank = 0; rank < group->size; rank++)
        if (group->slots[rank] >= RANKS_MAX)
            return false;
    for (int i = 0; i < group->loss_count; i++) {
        group->losses[i].host[sizeof group->losses[i].host - 1] = '\0';
        if (group->losses[i].reason >= LOSS_REASONS)
            return false;
    }
    return true;
}
