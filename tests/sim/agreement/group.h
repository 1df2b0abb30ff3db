/* A simulated communicator: each rank is the library's own detector and agreement on a mesh, under
 * an application that makes a fixed series of calls and then destroys. */
#pragma once

#include "sim/agreement/auditor.h"
#include "sim/agreement/mesh.h"
#include "watchdog/detector.h"

#define PEER_TIMEOUT (200 * MILLISECOND)
#define SIM_RANKS_MAX 65536
/* A detector touches little of its tables. Only in a fresh mapping does the rest cost nothing. */
#define SIM_MMAP_THRESHOLD (64 << 10)

typedef struct group_plan {
    int size;
    mesh_plan mesh; /* without the callback */
    int call_count;
    motion_topic topics[CALLS_MAX];
    nanos call_timeout;
    nanos think;  /* the most that passes before a call */
    bool lingers; /* nobody destroys after its last call */
    bool traces;
} group_plan;

typedef enum player_stage {
    PLAYER_THINKING,
    PLAYER_CALLING,
    PLAYER_DONE, /* and still answers */
    PLAYER_LEAVING,
    PLAYER_GONE
} player_stage;

typedef struct player {
    struct group *group;
    roster roster;
    detector detector;
    agreement *agreement;
    player_stage stage;
    int calls_ended_ok;
    belay_status last_outcome;
    int blames; /* the detector's verdict: a rank, or -1 before there is one */
    nanos blames_at;
    nanos ended_at;
    long notes_sent; /* heartbeats aside */
    long messages_sent;
    long bytes_sent;
    int excludes; /* in its next shrink or grow; or -1 */

    /* On its own clock, which skips pauses. */
    nanos acts_at;
    nanos deadline;
    nanos lateness;

    nanos skipped;
    nanos paused_at; /* or 0 */
    nanos timer_at;
    bool is_woken;
} player;

typedef struct group {
    group_plan plan;
    agenda *time;
    mesh *mesh;
    auditor auditor;
    rank_card *cards;
    player *players;
    int busy; /* ranks with calls left to end, but for the paused */
    /* Runs once that many more of the agreement's messages have been sent, if it is positive. */
    long fuse;
    void (*on_fuse)(void *arg);
    void *fuse_arg;
    int last_sender;
} group;

/* Returns once all are connected, and before the first call. */
group *group_new(agenda *time, const group_plan *plan);
void group_free(group *self);
/* The ranks begin to call. */
void group_start(group *self);

void group_kill(group *self, int rank);
void group_vanish(group *self, int rank);
void group_pause(group *self, int rank, bool is_paused);
/* The rank destroys its communicator now, also in the middle of a call. */
void group_leave(group *self, int rank);
/* Its next call comes that much later. */
void group_delay_call(group *self, int rank, nanos delay);

/* Prints a line, if the plan traces. */
void group_trace(const group *self, const char *format, ...) __attribute__((format(printf, 2, 3)));
