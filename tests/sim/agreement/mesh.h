/* The control connections and pledges of a simulated group, as TCP would keep them.
 *
 * Behind a wall that drops, data waits for the wall to fall or the connection to be replaced. A
 * wall that rejects resets connections and refuses dials, so the far side looks dead. A process
 * that crashes may lose the last of what it sent. No wall can fake the end of a pledge. */
#pragma once

#include "sim/agreement/agenda.h"

typedef enum news_kind {
    NEWS_NOTE,    /* the detector's */
    NEWS_MESSAGE, /* the agreement's */
    NEWS_CONNECTED,
    NEWS_GONE,
    NEWS_PROOF,
    NEWS_DISOWNED,
    NEWS_RESET /* stays in the mesh */
} news_kind;

typedef struct mesh_plan {
    nanos latency;
    nanos jitter;
    nanos redial;
    bool reorders;      /* the agreement's messages take either of two rails, or both */
    int pledge_percent; /* of the pairs that connect */
    void (*deliver)(void *arg, int rank, int from, news_kind kind, const void *data, size_t bytes);
    void *arg;
} mesh_plan;

#define WALLS_MAX 32

typedef struct mesh mesh;

mesh *mesh_new(agenda *time, int size, const mesh_plan *plan);
void mesh_free(mesh *self);

/* ---- What a rank does ---- */

void mesh_watch(mesh *self, int rank, int peer, bool is_wanted);
void mesh_send(mesh *self, int rank, int peer, news_kind kind, const void *data, size_t bytes);
void mesh_disown(mesh *self, int rank, int peer);
void mesh_end_pledges(mesh *self, int rank);
void mesh_close(mesh *self, int rank);

/* ---- What befalls it ---- */

void mesh_crash(mesh *self, int rank);
/* Its host is lost: nothing is closed, and nothing refused. */
void mesh_vanish(mesh *self, int rank);
/* On resuming it gets all that has come meanwhile. */
void mesh_pause(mesh *self, int rank, bool is_paused);
void mesh_reset_connections(mesh *self, int rank);
/* Adds up to that much to the delay of all that it sends. */
void mesh_slow_down(mesh *self, int rank, nanos lag);

/* A wall, which is a bit, stops what the ranks before it send to those behind it. */
void mesh_place(mesh *self, int rank, uint32_t before, uint32_t behind);
void mesh_raise_walls(mesh *self, uint32_t walls, bool rejects);
void mesh_lower_walls(mesh *self, uint32_t walls);
