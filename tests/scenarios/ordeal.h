/* Five processes train, each step an allreduce and an agreement, while seeded faults strike in the
 * middle of allreduce, agree, shrink, grow and broadcast. Those that are left out join again, and
 * the dead are replaced. No step may be applied in two versions, and all must end with the weights
 * that come of applying each step once.
 *
 * TEST_SEED in the environment picks other faults, and TEST_ROUNDS more of them. */
#pragma once

#include <stdbool.h>

typedef struct ordeal {
    /* A letter for each of the five. With partitions, each has a network namespace to itself. */
    const char *hosts;
    bool has_partitions;
    bool on_gpu;
    int rounds; /* every five visit each call once, and fifteen each kind of fault in each call */
    unsigned seed;
} ordeal;

void ordeal_run(ordeal plan);
