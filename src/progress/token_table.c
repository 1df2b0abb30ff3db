#include "progress/token_table.h"

#include <stdlib.h>

#define FIRST_CAPACITY 1024

/* Scattered, since consecutive failed tokens would form one long run for later ones to probe. */
static size_t home_of(const token_table *table, belay_token token)
{
    return (size_t)((token * UINT64_C(0x9e3779b97f4a7c15)) >> 32) & (table->capacity - 1);
}

/* The token's entry, or the vacant one where it belongs. */
static token_entry *probe(const token_table *table, belay_token token)
{
    size_t at = home_of(table, token);
    while (table->entries[at].token && table->entries[at].token != token)
        at = (at + 1) & (table->capacity - 1);
    return &table->entries[at];
}

static bool grow(token_table *table)
{
    token_table larger = {.capacity = table->capacity ? 2 * table->capacity : FIRST_CAPACITY,
                          .used = table->used};
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->entries[i].token)
            *probe(&larger, table->entries[i].token) = table->entries[i];
    free(table->entries);
    *table = larger;
    return true;
}

token_entry *token_table_add(token_table *table, belay_token token)
{
    if (2 * table->used >= table->capacity && !grow(table))
        return NULL;
    token_entry *entry = probe(table, token);
    *entry = (token_entry){.token = token};
    table->used++;
    return entry;
}

token_entry *token_table_find(const token_table *table, belay_token token)
{
    if (!table->used)
        return NULL;
    token_entry *entry = probe(table, token);
    return entry->token ? entry : NULL;
}

void token_table_remove(token_table *table, token_entry *entry)
{
    /* Closes the gap with later entries that would otherwise be cut off from their homes. */
    size_t mask = table->capacity - 1;
    size_t gap = (size_t)(entry - table->entries);
    for (size_t at = (gap + 1) & mask; table->entries[at].token; at = (at + 1) & mask) {
        size_t from_home = (at - home_of(table, table->entries[at].token)) & mask;
        if (from_home >= ((at - gap) & mask)) {
            table->entries[gap] = table->entries[at];
            gap = at;
        }
    }
    table->entries[gap].token = 0;
    table->used--;
}
