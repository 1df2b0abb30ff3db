#include "member/notes.h"

#include <stdio.h>
#include <string.h>

_Static_assert(RANKS_MAX <= 64, "a rank_set has one bit per rank");

bool note_read_failure(const void *data, size_t bytes, failure_note *failure)
{
    if (bytes != sizeof *failure)
        return false;
    memcpy(failure, data, bytes);
    failure->message[sizeof failure->message - 1] = '\0';
    return failure->cause < 0 && failure->rank >= -1 && failure->rank < RANKS_MAX;
}

bool note_read_join(const void *data, size_t bytes, join_note *join)
{
    if (bytes != sizeof *join)
        return false;
    memcpy(join, data, bytes);
    join->host[sizeof join->host - 1] = '\0';
    return join->rank >= 0 && join->rank < join->size && join->size <= RANKS_MAX;
}

typedef struct set_text {
    char text[4 * RANKS_MAX];
} set_text;

static bool contains(rank_set ranks, int rank)
{
    return rank >= 0 && rank < RANKS_MAX && (ranks & rank_set_of(rank));
}

static set_text describe(rank_set ranks)
{
    set_text out;
    const char *separator = ranks & (ranks - 1) ? "ranks " : "rank ";
    size_t used = 0;
    for (int rank = 0; rank < RANKS_MAX; rank++) {
        if (!contains(ranks, rank) || (contains(ranks, rank - 1) && contains(ranks, rank + 1)))
            continue;
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%d",
                                 contains(ranks, rank - 1) ? "-" : separator, rank);
        separator = ", ";
    }
    return out;
}

int attendance_explain(const attendance *seen, int rank, char *text, size_t capacity)
{
    /* A rank that hangs keeps others from the meeting, perhaps the one that asks. */
    rank_set others_behind = seen->behind & ~rank_set_of(rank);
    rank_set blamed = others_behind ? others_behind : seen->behind;
    const char *fault = "did not finish setting up";
    if (seen->absent) {
        blamed = seen->absent;
        fault = seen->refusals ? "never arrived; the root turned away a caller with another secret "
                                 "or version (hosts without a shared home need BELAY_SECRET)"
                               : "never arrived";
    } else if (seen->silent) {
        blamed = seen->silent;
        fault = "stopped answering";
    }

    if (!blamed) {
        snprintf(text, capacity, "the ranks were still setting up");
        return -1;
    }
    snprintf(text, capacity, "%s %s", describe(blamed).text, fault);
    return __builtin_ctzll(blamed);
}
