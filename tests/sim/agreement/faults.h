/* The faults of a story, and how each strikes a group. */
#pragma once

#include "sim/agreement/group.h"

typedef enum fault_kind {
    FAULT_KILL,
    FAULT_VANISH,
    FAULT_LEAVE,
    FAULT_PAUSE,
    FAULT_LATE,
    FAULT_EXCLUDE,   /* `other` does that to the victim in a shrink or grow */
    FAULT_PARTITION, /* the victim and `others` more, from the rest */
    FAULT_CUT,       /* the victim from `other` */
    FAULT_RESET,
    FAULT_SLOW,
    FAULT_KINDS
} fault_kind;

enum {
    WAY_OUT = 1, /* what the victim sends is stopped */
    WAY_IN = 2,
    WAY_BOTH = 3
};

#define FAULTS_MAX 8
#define LAST_SENDER (-1)

typedef struct fault {
    fault_kind kind;
    int victim; /* or LAST_SENDER, until it strikes */
    int other;  /* the distance from the victim, until it strikes */
    int others;
    int ways;
    bool rejects;
    nanos lasts; /* or NANOS_NEVER */

    /* It strikes after that many of the agreement's messages since the fault before, and a delay.
     */
    long fuse;
    nanos delay;

    struct fault_series *series;
    bool has_struck;
} fault;

typedef struct fault_series {
    group *group;
    int count;
    fault faults[FAULTS_MAX];
    bool *is_touched; /* per rank: a victim, or on a victim's side */
    int pauses;       /* that are yet to end */
} fault_series;

void faults_begin(fault_series *series, group *struck);
void faults_free(fault_series *series);
