#include "gpu/placement.h"

#include <string.h>

#include "kernels/layout.h"

static bool take_turns(const rank_card *a, const rank_card *b)
{
    return memcmp(a->gpu_uuid, b->gpu_uuid, sizeof a->gpu_uuid) == 0 && a->pid != b->pid &&
           !(a->gpu_has_mps && b->gpu_has_mps);
}

mover placement_mover(const roster *roster)
{
    mover chosen = MOVER_WAITING_KERNELS;
    for (int rank = 0; rank < roster->size; rank++) {
        const rank_card *card = &roster->cards[rank];
        if (roster->size == 1 || card->gpu_engine == GPU_ENGINE_KERNEL || !card->gpu_p2p ||
            !roster_are_neighbours(roster, 0, rank))
            return MOVER_WAITING_KERNELS;
        if (card->gpu_engine == GPU_ENGINE_COPY)
            chosen = MOVER_STREAM_COPIES;
        for (int other = 0; other < rank && chosen == MOVER_WAITING_KERNELS; other++)
            if (take_turns(card, &roster->cards[other]))
                chosen = MOVER_SHORT_KERNELS;
    }
    return chosen;
}

uint32_t placement_blocks(const roster *roster)
{
    uint32_t blocks = LANES_MAX / LANES_PER_BLOCK;
    for (int rank = 0; rank < roster->size; rank++)
        if (roster->cards[rank].gpu_blocks < blocks)
            blocks = roster->cards[rank].gpu_blocks;
    return blocks;
}

void placement_islands(const roster *roster, const uint64_t *has_mapped, int *islands)
{
    for (int rank = 0; rank < roster->size; rank++) {
        int lowest = 0;
        while (lowest < rank && !(has_mapped[rank] && has_mapped[lowest] &&
                                  roster_are_neighbours(roster, rank, lowest)))
            lowest++;
        islands[rank] = lowest;
    }
}
