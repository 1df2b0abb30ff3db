/* The root's view of one create: who has a seat, who has come to the current meeting, and what went
 * wrong. A state machine with no clock, which speaks only through `send`. */
#pragma once

#include "member/notes.h"

typedef enum session_state {
    SESSION_FORMING, /* some ranks have not joined */
    SESSION_MEETING,
    SESSION_TELLING, /* it has failed, and waits to say so to ranks that have not joined */
    SESSION_OVER
} session_state;

typedef void (*session_send_fn)(void *line, note_kind kind, const void *data, size_t bytes);

typedef struct session {
    session_state state;
    session_send_fn send;
    bool is_only_one; /* at its root, as for a unique id */
    int size;
    int root_rank;
    rank_set joined;
    rank_set offered;
    rank_set asking;
    rank_set silent;
    bool has_called_roll;
    uint64_t refusals; /* the root keeps it current */
    note_kind offer_kind;
    size_t offer_bytes;
    nanos forget_at;
    failure_note failure;
    void *lines[RANKS_MAX]; /* NULL once a rank has hung up */
    join_note joins[RANKS_MAX];
    char offers[RANKS_MAX * OFFER_BYTES_MAX];
} session;

void session_init(session *group, session_send_fn send, bool is_only_one);

/* Creates match in order: a rank belongs to the oldest session that says yes. */
bool session_is_for(const session *group, const join_note *join);
/* False if the rank gets no seat; it has then been told why. */
bool session_join(session *group, const join_note *join, void *line, nanos now);

/* For a rank that has a seat. */
void session_hear(session *group, int rank, note_kind kind, const void *data, size_t bytes,
                  nanos now);
void session_lose(session *group, int rank, nanos now);

/* Ends the telling once forget_at has come. */
void session_tick(session *group, nanos now);
