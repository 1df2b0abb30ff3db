/* An application's kernels that use belay_device.cuh. In a GPU rank only. Each launch gives CUDA's
 * answer, and waits for nothing. */
#pragma once

#include <belay.h>
#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum team_kind {
    TEAM_THREAD,
    TEAM_WARP,
    TEAM_BLOCK,
    TEAM_KINDS
} team_kind;

/* Call it while the GPU is idle: a kernel's first launch may wait for the whole device. */
cudaError_t window_kernels_load(void);

/* ---- A script: one team makes a list of calls ---- */

typedef enum step_call {
    CALL_PUT,
    CALL_PUT_SIGNAL,
    CALL_SIGNAL,
    CALL_WAIT,
    CALL_FLUSH,
    CALL_BARRIER,
    CALL_CHECK,
    CALL_HOLD /* no call: stands still until the host sets at_least, or for a minute */
} step_call;

/* In pinned memory. */
typedef struct step {
    step_call call;
    const void *source;
    size_t bytes;
    int peer;
    size_t offset;
    int signal;
    volatile uint64_t at_least;
    int repeats; /* the call is made so many more times, while it gives BELAY_OK */

    volatile int begun;      /* how often */
    volatile int status;     /* of the last time */
    volatile int is_divided; /* the team's threads got different statuses */
} step;

cudaError_t launch_script(team_kind team, belay_device_window w, step *steps, int count,
                          void *stream);

/* ---- The rest. A verdict is in device memory, and starts as zeros ---- */

typedef struct verdict {
    unsigned long long wrong; /* values */
    int status;               /* of a call that did not give BELAY_OK */
} verdict;

#define CROWD_THREADS 1024

/* All teams of a grid at once: each puts its threads' share of the source, with signal 0. */
cudaError_t launch_crowd(team_kind team, belay_device_window w, const void *source, size_t bytes,
                         int peer, verdict *result, void *stream);

#define SUMS_COUNT 262144
#define SUMS_PIECE 512
#define SUMS_PIECES (SUMS_COUNT / SUMS_PIECE)

/* One block of 128 threads adds into the sums, a piece at a time. Right after __syncthreads(), its
 * first team puts the piece with signal 0. The sums start as zeros. */
cudaError_t launch_add_and_put(team_kind team, belay_device_window w, int *sums, int peer,
                               verdict *result, void *stream);
/* Looks at each piece the moment that its signal shows. Rounds count from 1. */
cudaError_t launch_wait_and_compare(team_kind team, belay_device_window w, int peer, int round,
                                    verdict *result, void *stream);

/* Words that depend on the seed and on their place. */
cudaError_t launch_fill(void *words, size_t bytes, uint32_t seed, void *stream);
cudaError_t launch_compare(const void *words, size_t bytes, uint32_t seed, verdict *result,
                           void *stream);
/* One block, whose first warp is milliseconds ahead of the others, fills the peer's window and
 * raises signal 0. */
cudaError_t launch_put_words(belay_device_window w, const void *words, int peer, verdict *result,
                             void *stream);
/* Compares the whole window the moment that signal 0 reaches `round`, which is also the seed. */
cudaError_t launch_wait_for_words(belay_device_window w, int peer, uint32_t round, verdict *result,
                                  void *stream);

#ifdef __cplusplus
}
#endif
