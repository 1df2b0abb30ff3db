/* The errors with which tokens have ended. Consecutive tokens with one error share a record, so
 * that trying a refused group again and again takes no more memory. It does no locking. */
#pragma once

#include <belay.h>
#include <stdbool.h>

typedef struct token_run {
    belay_token first;
    belay_token last;
    belay_status error;
} token_run;

/* Zeroed, it is empty. */
typedef struct token_runs {
    token_run *runs; /* in order */
    size_t count;
    size_t capacity;
} token_runs;

/* A token is added or skipped once at most. False if memory is short. */
bool token_runs_add(token_runs *all, belay_token token, belay_status error);
/* For a token that nobody was given: a run next to it may cover it, and so reach the next run. */
void token_runs_skip(token_runs *all, belay_token token);
/* BELAY_OK if it is in no run. */
belay_status token_runs_find(const token_runs *all, belay_token token);
