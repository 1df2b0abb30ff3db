/* Two ranks have posted different things. Whoever notices knows only the pair, not which of the two
 * is the odd one; so the finding goes to the scope's referee, the watchdog, which asks the others.
 * Any thread. */
#pragma once

#include "abort/abort.h"
#include "progress/loop.h"
#include "progress/signature.h"

/* For a send or receive, `own` is as posted and `theirs` as it rode on the data. */
typedef struct mismatch {
    int rank;
    int peer;
    op_signature own;
    op_signature theirs;
} mismatch;

typedef struct mismatch_verdict {
    int blamed;
    char message[FAILURE_MESSAGE_MAX];
} mismatch_verdict;

/* Blames the higher rank, so that both ends agree. */
mismatch_verdict mismatch_judge_pair(const mismatch *found);
/* Blames `odd`. */
mismatch_verdict mismatch_blame(int odd, const op_signature *odd_posted, int other,
                                const op_signature *other_posted);

typedef struct referee {
    abort_part part;
    loop_task *alert;
    atomic_bool has_case;
    mismatch found;
} referee;

/* From now on `alert` is handed to the control loop at the first finding. Whoever runs it must fail
 * the scope soon. A referee leaves by abort_remove. */
void referee_appoint(referee *referee, abort_scope *scope, loop_task *alert);
/* The first finding, or NULL. */
const mismatch *referee_case(const referee *referee);
