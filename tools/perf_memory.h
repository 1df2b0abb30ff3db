/* The buffers of belay perf, on the host or on a GPU. A function that returns false has said why.
 */
#pragma once

#include <belay.h>
#include <stdbool.h>

#define PERF_ON_HOST (-1)

typedef struct perf_memory {
    int device;
    void *send;
    void *recv;
    void *scratch;   /* on the host: where inputs are made and results are checked */
    belay_opts opts; /* for posts on these buffers */
} perf_memory;

/* Close it also if this fails. */
bool perf_memory_open(perf_memory *memory, int device, size_t bytes);
void perf_memory_close(perf_memory *memory);

/* Copies between any two of the three buffers, in stream order. The second also waits. */
bool perf_memory_post_copy(const perf_memory *memory, void *to, const void *from, size_t bytes);
bool perf_memory_copy(const perf_memory *memory, void *to, const void *from, size_t bytes);
/* Zeroes a part of send or recv, in stream order. */
bool perf_memory_clear(const perf_memory *memory, void *buffer, size_t bytes);
/* Waits until the stream, if there is one, is idle. */
bool perf_memory_wait(const perf_memory *memory);
