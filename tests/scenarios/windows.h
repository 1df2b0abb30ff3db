/* Puts, signals and waits, in the rank's kind of memory. Every rank of a job of two or more calls
 * the same function, with a healthy self->comm. */
#pragma once

#include "harness/window.h"

/* ---- These leave the communicator healthy ---- */

/* Contents, counters, order and groups. */
void puts_and_signals_are_exact(job_rank *self);
/* This one also holds for a group of one. */
void odd_puts_are_exact(job_rank *self);
/* An all-to-all from puts and signals, with new data in each round. */
void no_signal_is_ahead_of_its_data(job_rank *self, size_t bytes, int rounds);

void bad_window_calls_are_refused(job_rank *self);
void a_window_that_one_rank_cannot_get_fails_for_all(job_rank *self);
void a_window_may_go_while_peers_put(job_rank *self);
void windows_leave_nothing_behind(job_rank *self, int cycles);

/* ---- These end it ---- */

/* Each of several failures and departures on a new communicator. */
void windows_fail_with_their_cause(job_rank *self);
/* The last rank dies. */
void a_death_ends_waits_and_puts(job_rank *self);

/* ---- Parts for other ways to put ---- */

#define ODD_PIECES 75

typedef struct piece {
    size_t from; /* in the source */
    size_t to;   /* in the sender's share of a window */
    size_t bytes;
} piece;

/* Puts of odd sizes and alignments, with gaps between them, from every rank to every rank. The last
 * ends with the window. */
typedef struct odd_puts {
    rank_window window; /* with two signals */
    buffer source;
    size_t share;
    piece pieces[ODD_PIECES];
} odd_puts;

odd_puts odd_puts_open(job_rank *self);
/* Expects every sender's pieces, and zeros between them. */
void odd_puts_finish(odd_puts *puts);

/* The failure says whose signal stands at what count. */
void expect_timeout_message(const belay_failure *failure, int sender, int signal, int count,
                            int wanted);
