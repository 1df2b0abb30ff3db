/* Statuses, tokens and the options of a single call. Include <belay.h>. */
#ifndef BELAY_TOKEN_H
#define BELAY_TOKEN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum belay_status {
    BELAY_OK = 0,
    BELAY_IN_PROGRESS = 1,

    /* -1 to -15: refused. Nothing was posted and the communicator is unharmed. */
    BELAY_ERR_AGAIN = -1, /* too much in flight; post again once a token has ended */
    BELAY_ERR_INVALID = -2,
    BELAY_ERR_UNSUPPORTED = -3,
    BELAY_ERR_NO_MEMORY = -4,
    BELAY_ERR_STALE = -5, /* not a token, or the communicator is destroyed */

    /* -16 and below: failed. Pending tokens and later posts all give the first cause. */
    BELAY_ERR_TIMEOUT = -16,
    BELAY_ERR_PEER_DEAD = -17,   /* the process died, or left while it was still needed */
    BELAY_ERR_PEER_SILENT = -18, /* hung or cut off for peer_timeout */
    BELAY_ERR_LINK = -19,        /* no rail is left to a peer that is known to be alive */
    BELAY_ERR_MISMATCH = -20,    /* ranks disagree on an operation, or on who is who */
    BELAY_ERR_DEVICE = -21,      /* CUDA reported an error */
    BELAY_ERR_SYSTEM = -22,      /* out of memory, descriptors or the like */
    BELAY_ERR_ABORTED = -23,     /* by this rank or another */
    BELAY_ERR_INTERNAL = -26,

    BELAY_STATUS_MAX_ENUM = 0x7fffffff
} belay_status;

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
