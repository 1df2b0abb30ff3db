/* Tokens, and the requests behind those that are pending. Any thread.
 *
 * Tokens come from one counter. Pending ones are in a table and failed ones in a list of runs; any
 * other that has been issued is OK. A few values are set aside, one for each error, for calls that
 * were refused. */
#pragma once

#include "progress/engine.h"

typedef struct request request;

/* A descriptor that is made on demand and rung when a token ends. Zeroed, it is not made yet. */
typedef struct token_bell {
    enum {
        BELL_UNMADE,
        BELL_OPEN,
        BELL_CLOSED
    } state;
    bool has_rung;
    int fd;
} token_bell;

/* Issues a token, unless `token` is NULL; gives NULL if memory is short. Whoever tests it helps
 * `engine`, unless that is NULL. opts is not NULL. */
request *request_new(const belay_opts *opts, engine *engine, token_bell *bell, belay_token *token);
/* Ends the token and queues on_done. The request is gone afterwards. */
void request_end(request *request, belay_status status);
/* For a call that is refused after all: its token was never handed out, and on_done does not run.
 */
void request_withdraw(request *request);

/* A group's token ends once it is closed and its members have ended, with the first error among
 * them. It is itself a member of `outer`, unless that is NULL. NULL if memory is short. */
request *request_open_group(request *outer);
/* The group is open, and the member pending. */
void request_join(request *group, request *member);
/* Moves *open out to the outer group. With NULL opts it is withdrawn, as above; else this sets the
 * token. */
void request_close_group(request **open, const belay_opts *opts, belay_token *token);

/* Is it pending, and in that group or in one within it? */
bool token_is_in_group(belay_token token, const request *group);
belay_token token_for_error(belay_status error);
/* *engine is the one to help while it is pending; or NULL. */
belay_status token_look_up(belay_token token, engine **engine);
/* `until` is on clock_raw. A cancellation point. */
belay_status token_sleep_until(belay_token token, nanos until);

/* The descriptor, or a negative belay_status. */
int token_bell_fd(token_bell *bell);
void token_bell_ring(token_bell *bell);
void token_bell_close(token_bell *bell);

/* ---- token_wait.c ---- */

belay_status token_test(belay_token token);
/* The control loop may end it in microseconds: this thread's wait for it spins before it sleeps. */
void token_expect_soon(belay_token token);
/* A cancellation point while it sleeps. */
belay_status token_wait(belay_token token, nanos timeout);
