/* Arrays on the heap that grow by one item at a time. The owner locks. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Appends a copy of *item to `items`, which is NULL while `count` is 0. False if memory is short.
 * The room follows from the count, which only this may raise. */
#define array_append(items, count, item)                                                           \
    array_append_bytes(&(items), &(count), 1 ? (item) : (items), sizeof *(items))

static inline bool array_append_bytes(void *pointer, size_t *count, const void *item, size_t bytes)
{
    char *items;
    memcpy(&items, pointer, sizeof items);
    if ((*count & (*count - 1)) == 0) {
        items = realloc(items, (*count ? 2 * *count : 1) * bytes);
        if (!items)
            return false;
        memcpy(pointer, &items, sizeof items);
    }
    memcpy(items + (*count)++ * bytes, item, bytes);
    return true;
}
