/* What an operation is, in 16 bytes that ride on its data, so that ranks that disagree find out.
 * The device code includes this file too. */
#pragma once

#include <belay.h>
#include <stdbool.h>

typedef enum op_kind {
    OP_ALLREDUCE = 1,
    OP_BARRIER
} op_kind;

typedef struct op_signature {
    uint64_t count;
    uint32_t number; /* the low half of its place in the posting order */
    uint8_t kind;
    uint8_t dtype;
    uint8_t redop;
    uint8_t on_stream;
} op_signature;

static inline bool signature_equal(const op_signature *a, const op_signature *b)
{
    return a->count == b->count && a->number == b->number && a->kind == b->kind &&
           a->dtype == b->dtype && a->redop == b->redop && a->on_stream == b->on_stream;
}

typedef struct signature_text {
    char text[96];
} signature_text;

/* These accept any bytes. */
const char *signature_kind_name(const op_signature *signature);
/* "allreduce #17 (1024 x f32, sum, on the host)" */
signature_text signature_describe(const op_signature *signature);

struct abort_scope;

/* Fails the scope with BELAY_ERR_MISMATCH and both descriptions. It blames the higher rank, so that
 * both ends give the same verdict. */
void signature_fail_mismatch(struct abort_scope *scope, int rank, const op_signature *own, int peer,
                             const op_signature *theirs);
