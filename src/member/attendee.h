/* A rank's side of a session at the root: it takes a seat, exchanges offers, passes failures both
 * ways, and keeps the deadline of create. Control loop only. */
#pragma once

#include "member/rendezvous.h"

typedef struct attendee attendee;

/* Every rank's offer, in rank order; unaligned, and valid during the call. It may offer again. */
typedef void (*attendee_result_fn)(void *arg, const void *offers);

/* NULL if memory is short. */
attendee *attendee_open(const rendezvous_plan *plan, attendee_result_fn fn, void *arg);
/* For a create that could not be opened and will be tried again: keeps later ones from taking its
 * seat meanwhile, which would pair up the wrong communicators. */
void attendee_keep_place(void);
/* One at a time, of at most a card's size. fn does not run if the scope halts first. */
void attendee_offer(attendee *self, const void *data, size_t bytes, bool is_last);
/* As rendezvous_close. */
void attendee_close(attendee *self, nanos patience, loop_task *done);

/* See rendezvous_ask_census. */
void attendee_ask_census(attendee *self);
bool attendee_explain(const attendee *self, uint64_t *awaited, char *text, size_t capacity);
