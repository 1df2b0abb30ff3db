/* Runs of failed tokens give each token its own error, in whatever order the tokens end. */
#include <stdlib.h>

#include "harness/check.h"
#include "progress/token_runs.h"

#define TOKENS 300
#define FIRST 1000
/* Stands for a token that nobody was given. */
#define SKIPPED BELAY_IN_PROGRESS

static void shuffle(int order[TOKENS], unsigned *seed)
{
    for (int i = 0; i < TOKENS; i++) {
        int other = rand_r(seed) % (i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
}

TEST(every_token_keeps_its_own_status)
{
    static const belay_status fates[] = {BELAY_ERR_AGAIN, BELAY_ERR_TIMEOUT, SKIPPED, BELAY_OK};
    for (unsigned round = 0; round < 200; round++) {
        unsigned seed = round;
        unsigned kinds = 1 + round % 4;
        token_runs all = {0};
        belay_status expected[TOKENS];
        int order[TOKENS];
        shuffle(order, &seed);
        for (int i = 0; i < TOKENS; i++) {
            belay_token token = FIRST + (belay_token)order[i];
            belay_status fate = expected[order[i]] = fates[(unsigned)rand_r(&seed) % kinds];
            if (fate == SKIPPED)
                token_runs_skip(&all, token);
            else if (fate != BELAY_OK)
                expect(token_runs_add(&all, token, fate));
        }

        for (int i = 0; i < TOKENS; i++)
            if (expected[i] != SKIPPED)
                expect_equal(token_runs_find(&all, FIRST + (belay_token)i), expected[i]);
        expect_equal(token_runs_find(&all, FIRST - 1), BELAY_OK);
        expect_equal(token_runs_find(&all, FIRST + TOKENS), BELAY_OK);
        expect(kinds > 1 || all.count == 1);
        free(all.runs);
    }
}
