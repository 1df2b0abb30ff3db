/* An allreduce of two floats with no library: one warp stores them into each peer,
 * polls for theirs and sums. It checks nothing, and cannot be aborted. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BARE_RANKS_MAX 8

/* On a rank's GPU, zeroed. */
typedef struct bare_inbox {
    uint4 packets[2][BARE_RANKS_MAX][8]; /* by round and sender, each in a cache line of its own */
    unsigned round;
} bare_inbox;

/* In pinned memory, zeroed. */
typedef struct bare_report {
    unsigned started;
    unsigned done;
    unsigned gave_up;
} bare_report;

typedef struct bare_exchange {
    bare_inbox *inboxes[BARE_RANKS_MAX];
    int rank;
    int ranks;
    volatile bare_report *report;
    int reports; /* its start, and its end behind a fence, as a token needs them */
} bare_exchange;

/* Before any peer waits: a first launch would load the kernel, which may wait for theirs. */
cudaError_t bare_exchange_load(void);
cudaError_t bare_exchange_launch(const bare_exchange *plan, const void *send, void *recv,
                                 int is_captured, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
