/* A hash table from token to entry. It does no locking. */
#pragma once

#include <belay.h>
#include <stdbool.h>

typedef struct token_entry {
    belay_token token; /* 0: vacant */
    belay_status status;
    struct request *request; /* while it is in progress */
} token_entry;

/* Zeroed, it is empty. */
typedef struct token_table {
    token_entry *entries;
    size_t capacity; /* a power of two */
    size_t used;
} token_table;

/* Entries move when another is added or removed. Add gives NULL if memory is short. */
token_entry *token_table_add(token_table *table, belay_token token);
token_entry *token_table_find(const token_table *table, belay_token token);
void token_table_remove(token_table *table, token_entry *entry);
