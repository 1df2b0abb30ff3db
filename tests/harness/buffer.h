/* Host or device memory behind one face, fenced so that a stray access shows. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As an offset: a host buffer ends at a page that faults. On a device it means 0. */
#define AT_GUARD_PAGE SIZE_MAX

typedef struct buffer {
    void *data;
    size_t bytes;
    bool on_gpu;
    size_t fence_after;
    char *mapping;
    size_t mapping_bytes;
} buffer;

/* `offset` is in bytes, past an address that is aligned to 256. */
buffer buffer_new(bool on_gpu, size_t bytes, size_t offset);
/* Each takes the whole buffer, and waits for no stream that the test uses. */
void buffer_write(const buffer *to, const void *from);
void buffer_fill(const buffer *to, int byte);
/* A copy on the heap. Fails the case if the bytes around the buffer have changed. */
void *buffer_read(const buffer *from);
bool buffer_is_filled(const buffer *from, int byte);
void buffer_free(buffer *unused);
