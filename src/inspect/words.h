/* Small pieces of what status and trace write. Pure functions. */
#pragma once

#include <stdio.h>

#include "inspect/records.h"
#include "link/roster.h"
#include "progress/signature.h"

typedef struct phrase {
    char text[256];
} phrase;

/* Ends the text within its capacity, and puts '?' for each byte that is not printable UTF-8. */
void words_clean(char *text, size_t capacity);
/* Clean text between quotes, as both JSON and Prometheus want it. */
void words_quote(FILE *out, const char *text);
/* Closes a stream of open_memstream. If it has run out of memory, frees *text and gives false. */
bool words_close(FILE *stream, char **text);

/* Of bits by rank: "0-36, 38", and "ranks 0-36, 38" or "rank 3". */
phrase words_ranges(uint64_t ranks);
phrase words_ranks(uint64_t ranks);
/* "340 ms", "12 s", "4 min", "2 h 5 min" */
phrase words_age(nanos age);
/* value / unit, exactly and whatever the locale. The unit is a power of ten. */
phrase words_decimal(int64_t value, int64_t unit);
/* "512 B", "1.5 GiB" */
phrase words_bytes(uint64_t bytes);

op_label label_from_signature(const op_signature *signature, uint64_t number);
/* Its kind is 0 for a call that is not in the ledger. */
op_signature label_to_signature(const op_label *label);
/* "allreduce" */
const char *label_kind_name(const op_label *label);
/* "allreduce #17", "receive #4 from rank 3", "create" */
phrase label_name(const op_label *label);

static inline bool label_is_collective(const op_label *label)
{
    return label->kind < OP_SEND;
}

static inline bool label_is_transfer(const op_label *label)
{
    return label->kind == OP_SEND || label->kind == OP_RECV;
}

static inline bool label_is_one_sided(const op_label *label)
{
    return label->kind == OP_PUT || label->kind == OP_WAIT;
}
