/* Tokens and the options of a single call. Include <belay.h>. */
#ifndef BELAY_TOKEN_H
#define BELAY_TOKEN_H

#include "status.h"

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Every call that ends in (opts, token) returns BELAY_IN_PROGRESS, or an error if it posted
 * nothing. It sets the token either way; after an error, to one that gives that error. Both may be
 * NULL.
 *
 * A token is a plain value, never 0: copy it, test it from any thread at any later time, never
 * release it. One that has ended OK takes no memory; errors are kept for the life of the process,
 * at 24 bytes for each stretch of tokens that have the same. */
typedef uint64_t belay_token;

#define BELAY_FOREVER (-1)
/* The buffers are device memory and the work is ordered on opts.stream (NULL: the default stream).
 * Without it they are host memory and a stream is refused. Belay never guesses from a pointer. */
#define BELAY_ON_STREAM 1u
/* With BELAY_ON_STREAM: opts.scalar is device memory, read when the operation runs. */
#define BELAY_SCALAR_ON_DEVICE 2u
/* With BELAY_AVG: integers are summed in their own type, and wrap, before they are divided. */
#define BELAY_AVG_WRAPS 4u

typedef struct belay_opts {
    size_t size; /* sizeof(belay_opts), so that it can grow; BELAY_OPTS fills it in */
    uint64_t flags;
    void *stream;       /* cudaStream_t */
    int64_t timeout_ms; /* 0: the communicator's default; BELAY_FOREVER: no deadline */
    /* Runs once if the call returns BELAY_IN_PROGRESS, on the callback thread, possibly after
     * belay_wait has returned. Work that is still posted when the process exits gets no call. */
    void (*on_done)(belay_status status, void *arg);
    void *arg;
    /* For BELAY_PREMUL_SUM: this rank's factor, one element. A host scalar is copied at once. */
    const void *scalar;
} belay_opts;

/* BELAY_IN_PROGRESS, BELAY_OK or the error with which the token ended. Never blocks. */
belay_status belay_test(belay_token token);
/* Waits for the token to end. Gives BELAY_IN_PROGRESS if timeout_ms passes first; that harms
 * nothing. */
belay_status belay_wait(belay_token token, int64_t timeout_ms);

/* The constant's own name, such as "BELAY_ERR_TIMEOUT". Never NULL. */
const char *belay_status_name(belay_status status);
/* Why this thread's last call was refused. Valid until its next refused call; never NULL. */
const char *belay_last_error(void);

#ifdef __cplusplus
}
#endif

/* BELAY_OPTS(.timeout_ms = 500) makes options that live to the end of the statement. */
#ifdef __cplusplus
static inline const belay_opts *belay_opts_address(const belay_opts &opts)
{
    return &opts;
}
#define BELAY_OPTS(...) belay_opts_address(belay_opts{.size = sizeof(belay_opts), __VA_ARGS__})
#else
#define BELAY_OPTS(...) (&(belay_opts){.size = sizeof(belay_opts), __VA_ARGS__})
#endif
#define BELAY_STREAM(s) BELAY_OPTS(.flags = BELAY_ON_STREAM, .stream = (s))

#endif
