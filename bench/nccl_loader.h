/* NCCL, loaded from a path, as a contender that cannot hang. A function that returns false has
 * said why. */
#pragma once

#include "contender.h"

#define NCCL_ID_BYTES 128

/* Comes first; the next two use the library loaded last. Rank 0 prints "version NCCL NUMBER". */
bool nccl_load(const char *path, int rank);
bool nccl_make_id(unsigned char id[NCCL_ID_BYTES]);
/* On the current GPU. blocks is minCTAs and maxCTAs; 0 leaves NCCL its own choice. */
bool nccl_open(const unsigned char id[NCCL_ID_BYTES], int rank, int ranks, int blocks,
               contender *opened);
/* Gives it buffers of its own, from ncclMemAlloc and in symmetric windows. */
bool nccl_register(contender *opened, size_t bytes);
/* Posts one operation and does not wait. */
bool nccl_post(void *handle, const perf_case *test, const perf_memory *memory);
/* From any thread. Close it afterwards. */
void nccl_abort(void *handle);
