/* Why an operation does not end.
 *
 * At a deadline a survey floods the graph. Each rank merges in where it stands and passes on only
 * what is further behind, and names contacts that do not answer; so every rank soon holds the same
 * result, at a few notes per edge however many ask. Long before that, a stalled rank shows its
 * operation's signature to its contacts: if any two ranks disagree, so do the ends of some edge.
 * No I/O and no clock of its own. One thread. */
#pragma once

#include "watchdog/gossip.h"

/* From the start of a survey: when a rank that has not started the operation is reason enough, when
 * a contact counts as not answering, and when any result holds. */
#define SURVEY_EARLY_TIME (20 * MILLISECOND)
#define SURVEY_ANSWER_TIME (30 * MILLISECOND)
#define SURVEY_TIME (45 * MILLISECOND)
/* Signatures are compared after this long, then ever more rarely. */
#define STALL_TIME (100 * MILLISECOND)

typedef struct diagnosis {
    uint64_t serial; /* of the latest survey; 0 before the first */
    nanos started_at;
    survey result;
    bool has_news;
    bool has_counted_answers;
    bool is_asking; /* this rank waits for the result */
    nanos compared_at[COLLECTIVE_QUEUES];
} diagnosis;

void diagnosis_take_survey(diagnosis *diagnosis, gossip *gossip, contact *from, const note *note,
                           nanos now);
/* Compares, asks, answers and blames; says when it may next blame. */
nanos diagnosis_judge(diagnosis *diagnosis, gossip *gossip, nanos now);
