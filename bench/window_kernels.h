/* Round trips between one thread in each of two ranks. Rank 0 serves, and rank 1 answers. */
#pragma once

#include <belay.h>
#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The first trips of a launch are not timed: the peer's kernel may not be running yet. */
#define UNTIMED_TRIPS 200

typedef struct rally {
    int rank;
    unsigned long long trips_so_far; /* on the same counters */
    unsigned trips;                  /* the untimed ones included */
    unsigned long long *nanos;       /* gets the time of the others, or 0 after an error */
} rally;

/* On the default stream. */
cudaError_t launch_flags(rally plan, unsigned long long *own, unsigned long long *peers,
                         int has_fences);
cudaError_t launch_signals(rally plan, belay_device_window window);

#ifdef __cplusplus
}
#endif
