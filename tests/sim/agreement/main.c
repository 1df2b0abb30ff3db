/* sim_agreement FIRST_SEED COUNT [RANKS]: tells that many stories, and exits with 1 if the auditor
 * objects to any. A single story is traced. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "sim/agreement/group.h"
#include "sim/agreement/story.h"

#define OBJECTIONS_MAX 20

typedef struct totals {
    long stories;
    long faults;
    long decisions;
    long with_losses;
    int largest;
} totals;

static bool read_number(const char *text, uint64_t *number)
{
    char *end;
    *number = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end;
}

static void add(totals *sum, const story_result *result)
{
    sum->stories++;
    sum->faults += result->faults;
    sum->decisions += result->decisions;
    sum->with_losses += result->lost > 0;
    sum->largest = result->size > sum->largest ? result->size : sum->largest;
}

int main(int argc, char **argv)
{
    uint64_t first = 0;
    uint64_t count = 0;
    uint64_t size = 0;
    if (argc < 3 || argc > 4 || !read_number(argv[1], &first) || !read_number(argv[2], &count) ||
        (argc == 4 && (!read_number(argv[3], &size) || size < 3 || size > SIM_RANKS_MAX))) {
        fprintf(stderr, "Usage: %s FIRST_SEED COUNT [RANKS, 3 to %d]\n", argv[0], SIM_RANKS_MAX);
        return 2;
    }
    mallopt(M_MMAP_THRESHOLD, SIM_MMAP_THRESHOLD);

    totals sums[GENRES] = {0};
    int objections = 0;
    for (uint64_t i = 0; i < count && objections < OBJECTIONS_MAX; i++) {
        story_result result = story_tell(first + i, (int)size, count == 1);
        add(&sums[result.genre], &result);
        if (!result.objection[0])
            continue;
        objections++;
        printf("seed %" PRIu64 " (%s, %d ranks): %s\n", first + i, genre_names[result.genre],
               result.size, result.objection);
        fflush(stdout);
    }

    for (genre each = 0; each < GENRES; each++)
        if (sums[each].stories)
            printf("%-9s %8ld stories, %8ld faults, %8ld decisions, %7ld with a loss, up to %d "
                   "ranks\n",
                   genre_names[each], sums[each].stories, sums[each].faults, sums[each].decisions,
                   sums[each].with_losses, sums[each].largest);
    return objections != 0;
}
