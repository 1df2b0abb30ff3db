/* What an operation is, in 16 bytes that ride on its data, so that ranks that disagree find out.
 * The device code includes this file too. */
#pragma once

#include <belay.h>
#include <stdbool.h>

typedef enum op_kind {
    OP_ALLREDUCE = 1,
    OP_BARRIER,
    OP_REDUCE,
    OP_REDUCE_SCATTER,
    OP_ALLGATHER,
    OP_GATHER,
    OP_SCATTER,
    OP_BROADCAST,
    OP_ALLTOALL,
    OP_ALLTOALLV,
    OP_SEND,
    OP_RECV,
    OP_PUT,
    OP_WAIT, /* for a signal */
    OP_KIND_END
} op_kind;

/* Belay's own allgathers say in `redop` what they are for, so that they match no other. */
typedef enum op_errand {
    ERRAND_NONE,
    ERRAND_SPLIT,
    ERRAND_WINDOW_CREATE,
    ERRAND_END
} op_errand;

/* Fields that a kind does not use are 0. The count of an alltoallv is 0 as posted, and that of the
 * pair's segment on the data. */
typedef struct op_signature {
    uint64_t count;
    /* The low half of its place in the posting order, or among the captured ones. Each peer's sends
     * and receives are counted on their own. */
    uint32_t number;
    uint32_t root : 16; /* or the peer */
    uint32_t kind : 5;
    uint32_t dtype : 5;
    uint32_t redop : 3;
    uint32_t wraps : 1; /* BELAY_AVG_WRAPS */
    uint32_t on_stream : 1;
    uint32_t is_captured : 1;
} op_signature;

static inline bool signature_equal(const op_signature *a, const op_signature *b)
{
    return __builtin_memcmp(a, b, sizeof *a) == 0;
}

static inline bool signature_is_transfer(const op_signature *signature)
{
    return signature->kind == OP_SEND || signature->kind == OP_RECV;
}

/* The count of a put is its bytes, and that of a wait the count that it waits for. The number of
 * either is its place: which signal, or -1, of which window. */
static inline bool signature_is_one_sided(const op_signature *signature)
{
    return signature->kind == OP_PUT || signature->kind == OP_WAIT;
}

#define PLACES_PER_WINDOW (2 * BELAY_MAX_SIGNALS)

static inline uint32_t signature_place(uint32_t window, int signal)
{
    return window * PLACES_PER_WINDOW + (uint32_t)signal + 1;
}

static inline uint32_t signature_window(const op_signature *signature)
{
    return signature->number / PLACES_PER_WINDOW;
}

static inline int signature_signal(const op_signature *signature)
{
    return (int)(signature->number % PLACES_PER_WINDOW) - 1;
}

static inline bool signature_is_collective(const op_signature *signature)
{
    return !signature_is_transfer(signature) && !signature_is_one_sided(signature);
}

static inline bool signature_has_root(const op_signature *signature)
{
    return signature->kind == OP_REDUCE || signature->kind == OP_GATHER ||
           signature->kind == OP_SCATTER || signature->kind == OP_BROADCAST;
}

static inline bool signature_has_redop(const op_signature *signature)
{
    return signature->kind == OP_ALLREDUCE || signature->kind == OP_REDUCE ||
           signature->kind == OP_REDUCE_SCATTER;
}

/* What a send and its receive must agree on, and what rides on their data: the bytes. */
op_signature signature_of_transfer(const op_signature *posted);
/* What a collective's data says that its rank has posted. */
op_signature signature_as_posted(const op_signature *on_data);

typedef struct signature_text {
    char text[160];
} signature_text;

/* These accept any bytes. */
const char *signature_kind_name(const op_signature *signature);
/* "allreduce #17", "receive #4 from rank 3", "replay #12 of captured allreduce #3". The number is
 * the operation's whole one or, if it is captured, the replay's. */
signature_text signature_name(const op_signature *signature, uint64_t number);
/* "allreduce #17 (1024 x f32, sum, on the host)" */
signature_text signature_describe(const op_signature *signature);
/* The same after signature_name's words. */
signature_text signature_describe_run(const op_signature *signature, uint64_t number);

struct abort_scope;

/* Has the scope fail with BELAY_ERR_MISMATCH and both descriptions: at once, or after a vote; see
 * mismatch.h. Until then the operation must not go on, and the call may be repeated. For a send or
 * receive, `own` is as posted and `theirs` as it rode on the data. */
void signature_fail_mismatch(struct abort_scope *scope, int rank, const op_signature *own, int peer,
                             const op_signature *theirs);
