/* What must hold of a group's decisions whatever befalls it, judged from what really happened:
 *
 * - all ranks that learn a decision learn the same, so no two groups run;
 * - those that go on have all made the call, and the result is the sum of their votes;
 * - a rank that was left out stays out, and no call of its own ends OK again;
 * - those that go on are a quorum of the ranks that have really not died or left. */
#pragma once

#include "member/agreement.h"

#define CALLS_MAX 4

typedef struct cast_vote {
    bool is_cast;
    uint64_t flags;
    bool has_failed;
    uint32_t max_new;
    uint32_t joiners;
    uint64_t id;
} cast_vote;

typedef struct record {
    bool has_departed;
    cast_vote votes[CALLS_MAX];
} record;

typedef struct auditor {
    int size;
    record *records;
    motion *decisions[CALLS_MAX];
    int first_to_learn[CALLS_MAX];
    char objection[200]; /* the first; or empty */
} auditor;

void auditor_init(auditor *self, int size);
void auditor_free(auditor *self);

void auditor_note_call(auditor *self, int rank, int call, const agreement_call *made);
/* It has died or left in a way of which others may get proof. */
void auditor_note_departure(auditor *self, int rank);
void auditor_note_decision(auditor *self, int rank, int call, const motion *decided);
void auditor_object(auditor *self, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Why the last decision leaves the rank out, or LOSS_REASONS. */
loss_reason auditor_loss(const auditor *self, int rank);
