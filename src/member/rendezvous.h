/* How ranks first find each other: they call the root, which hands out the roster and then chairs
 * a few meetings. Until the last, it also carries any failure of the scope to every rank, and
 * blames ranks that die, disagree or miss the deadline.
 *
 * Control loop only. Each `done` task is handed to the control loop on success; a failure goes to
 * abort_fail instead. */
#pragma once

#include "abort/abort.h"
#include "link/roster.h"
#include "member/meeting_point.h"
#include "progress/loop.h"

typedef struct rendezvous_plan {
    abort_scope *scope;
    int rank;
    int size;
    char host[64]; /* for messages; empty: the host name */
    meeting_point point;
    /* From rendezvous_take_turn: tells apart the communicators that are created on one root. */
    uint64_t turn;
    secret_key key;
    nanos timeout;
    nanos deadline;
} rendezvous_plan;

typedef struct rendezvous rendezvous;

/* On the thread that calls create, so that creates on one root match in calling order. */
uint64_t rendezvous_take_turn(void);

/* Calls the root at once, so that it can tell of a failure that comes before the card is ready,
 * or that the scope has already. NULL if memory is short; the caller may try again, and
 * keeps its turn if it does so within 50 ms. */
rendezvous *rendezvous_open(const rendezvous_plan *plan);

/* Fills in the roster, which the caller frees with rendezvous_free_roster, also after a failure. */
void rendezvous_gather(rendezvous *meeting, const rank_card *card, roster *group, loop_task *done);
void rendezvous_free_roster(roster *group);

/* Every rank gives a word, and gets all of them in words[size], unless that is NULL. The last
 * meeting ends the rendezvous: from then on it blames nobody and holds no connection. */
void rendezvous_meet(rendezvous *meeting, uint64_t word, uint64_t *words, bool is_last,
                     loop_task *done);

/* For belay status. The first asks the root who is missing. The second says what create is waiting
 * for, and for which ranks (a bit each); true if that is the root's answer. */
void rendezvous_ask_census(rendezvous *meeting);
bool rendezvous_explain(const rendezvous *meeting, uint64_t *awaited, char *text, size_t capacity);

/* At any time. If the scope has failed, it first goes on telling the others for at most `patience`.
 * Frees it, and hands `done` to the control loop in any case. */
void rendezvous_close(rendezvous *meeting, nanos patience, loop_task *done);
