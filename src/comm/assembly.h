/* The parts of a communicator, from create until destroy has freed them.
 *
 * Building and tearing down both run on the control loop. The parts that callers use are constant
 * once the state is COMM_READY. */
#pragma once

#include "coll/executor.h"
#include "comm/handle.h"
#include "comm/observer.h"
#include "comm/recovery.h"
#include "comm/settings.h"
#include "comm/spread.h"
#include "gpu/gpu.h"
#include "member/neighbours.h"
#include "watchdog/watchdog.h"
#include "window/windows.h"

typedef struct assembly assembly;

/* Where create stands; see assembly.c. */
typedef struct building {
    rendezvous_plan plan;
    const struct stage *stage; /* the last that was started */
    bool has_worker;
    bool is_built;
    loop_task start;
    loop_task advance;
    loop_task worker_done;
    struct event retry;
    rank_card card;
    uint64_t gpu_word;
    uint64_t gpu_words[RANKS_MAX];
} building;

/* See halt.h. */
typedef struct halting {
    abort_part part;
    loop_task after;
} halting;

/* What destroy's caller hands to the control loop. */
typedef struct farewell {
    request *request;
    callback_turn caller;
    nanos deadline;
    loop_task start;
} farewell;

/* Where destroy stands; see teardown.h. */
typedef struct teardown {
    bool is_clearing;     /* for another attempt, and not for destroy */
    request *request;     /* NULL at exit, and once its token has ended */
    callback_turn caller; /* the callback that has called destroy, if any */
    nanos deadline;
    nanos stage_since;
    nanos halted_at;
    size_t stage;
    bool has_started_stage;
    loop_task stage_done;
    struct event poll;
} teardown;

struct assembly {
    belay_comm *comm;
    settings settings;
    _Atomic(request *) request; /* until the token of create ends */
    loop_task *maker;           /* see attempt.h */
    bool was_cut_before;        /* an earlier attempt has blamed this rank for a cut */
    bool has_announced_failure;
    farewell farewell;
    observer observer;

    /* From here on, each attempt starts afresh. */
    roster roster;
    switchboard *board;
    rendezvous *meeting;
    neighbours *neighbours;
    watchdog *watchdog;
    ledger *ledger;
    links *links;
    executor *executor;
    gpu *gpu;
    windows *windows;
    atomic_uint window_creates; /* posted */
    atomic_uint window_creates_ended;
    int rank_without_gpu; /* the first such, or -1 */
    recovery recovery;
    building building;
    halting halting;
    spreading spreading;
    teardown teardown;
};

/* ---- For create and split ---- */

/* Makes a handle, its assembly and its token, of which nobody else knows yet. */
belay_status assembly_new(const settings *settings, const belay_opts *opts, assembly **made,
                          belay_token *token);
/* Instead of comm_publish, for a call that is refused after all. */
void assembly_discard(assembly *parts);
/* On the control loop, unless the scope has halted: a split's child learns who it is, and begins.
 */
void assembly_start(assembly *parts, const rendezvous_plan *plan);

/* ---- On the control loop ---- */

/* Ends the token of a built communicator OK. */
void assembly_make_ready(assembly *parts);
/* Does nothing if the token of create has ended. */
void assembly_end_token(assembly *parts, belay_status status);
/* After teardown_clear: makes it fit for another attempt. */
void assembly_renew(assembly *parts);
