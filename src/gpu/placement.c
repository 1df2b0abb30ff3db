#include "gpu/placement.h"

#include <string.h>
#include <sys/param.h>

#include "kernels/layout.h"

static bool share_a_gpu(const rank_card *a, const rank_card *b)
{
    return memcmp(a->gpu_uuid, b->gpu_uuid, sizeof a->gpu_uuid) == 0;
}

static bool take_turns(const rank_card *a, const rank_card *b)
{
    return share_a_gpu(a, b) && a->pid != b->pid && !(a->gpu_has_mps && b->gpu_has_mps);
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

/* A block takes a whole SM, and waits for blocks of its own kernel and of other ranks'. */
static uint32_t blocks_that_fit(const roster *roster, const rank_card *card)
{
    uint32_t kernels = 0;
    for (const rank_card *other = roster->cards; other < roster->cards + roster->size; other++)
        kernels += share_a_gpu(card, other) && !take_turns(card, other);
    /* Alone on its GPU, a rank keeps as many again for its sends and receives. */
    return MAX(card->gpu_multiprocessors / MAX(kernels, 2), 1);
}

uint32_t placement_blocks(const roster *roster)
{
    uint32_t blocks = LANES_MAX / LANES_PER_BLOCK;
    for (const rank_card *card = roster->cards; card < roster->cards + roster->size; card++) {
        uint32_t fitting = blocks_that_fit(roster, card);
        blocks = MIN(blocks, MIN(card->gpu_blocks, fitting));
    }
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
