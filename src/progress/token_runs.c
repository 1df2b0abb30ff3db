#include "progress/token_runs.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_CAPACITY 16

/* The place of the first run that does not end before the token. */
static size_t place_of(const token_runs *all, belay_token token)
{
    size_t low = 0;
    size_t high = all->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (all->runs[middle].last < token)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool suits(const token_run *run, belay_status error)
{
    return error == BELAY_OK || run->error == error;
}

/* Lets a run next to the token cover it; with BELAY_OK, whatever the run's error. */
static bool extend(token_runs *all, size_t place, belay_token token, belay_status error)
{
    token_run *before = place > 0 ? &all->runs[place - 1] : NULL;
    token_run *after = place < all->count ? &all->runs[place] : NULL;
    bool joins_before = before && before->last == token - 1 && suits(before, error);
    bool joins_after = after && after->first == token + 1 && suits(after, error);

    if (joins_before && joins_after && before->error == after->error) {
        before->last = after->last;
        memmove(after, after + 1, (--all->count - place) * sizeof *after);
    } else if (joins_before) {
        before->last = token;
    } else if (joins_after) {
        after->first = token;
    }
    return joins_before || joins_after;
}

bool token_runs_add(token_runs *all, belay_token token, belay_status error)
{
    size_t place = place_of(all, token);
    if (extend(all, place, token, error))
        return true;

    if (all->count == all->capacity) {
        size_t capacity = all->capacity ? 2 * all->capacity : FIRST_CAPACITY;
        token_run *runs = reallocarray(all->runs, capacity, sizeof *runs);
        if (!runs)
            return false;
        all->runs = runs;
        all->capacity = capacity;
    }
    token_run *added = &all->runs[place];
    memmove(added + 1, added, (all->count++ - place) * sizeof *added);
    *added = (token_run){token, token, error};
    return true;
}

void token_runs_skip(token_runs *all, belay_token token)
{
    extend(all, place_of(all, token), token, BELAY_OK);
}

belay_status token_runs_find(const token_runs *all, belay_token token)
{
    size_t place = place_of(all, token);
    return place < all->count && all->runs[place].first <= token ? all->runs[place].error
                                                                 : BELAY_OK;
}
