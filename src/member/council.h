/* Joins the agreement to the world: it rides on the watchdog, and fails the scope when a decision
 * loses a rank or this rank is left out. Control loop only. */
#pragma once

#include "member/agreement.h"
#include "watchdog/watchdog.h"

typedef struct council council;

typedef struct council_plan {
    abort_scope *scope;
    const roster *roster;
    watchdog *watchdog; /* just started */
    bool needs_quorum;
    /* After each tick, when the peers have been told. It must not call the council. */
    void (*review)(void *arg);
    void *arg;
} council_plan;

/* NULL if memory is short. */
council *council_open(const council_plan *plan);
/* With no call pending, just before watchdog_stop. It reviews no more, but goes on answering the
 * ranks that have missed a decision. */
void council_leave(council *self);
/* Once the watchdog has stopped. NULL is harmless. */
void council_free(council *self);

void council_call(council *self, const agreement_call *call);
void council_quit(council *self, belay_status status);
const agreement *council_agreement(const council *self);

/* Why this rank has quit: "rank 3 (node7, pid 812) was left out: the others went on without it" */
void council_explain(const council *self, char *text, size_t capacity);

belay_status loss_cause(loss_reason reason);
/* "died or left" */
const char *loss_describe(loss_reason reason);
