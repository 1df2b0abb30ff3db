/* A rank's links to its neighbours: its inbox, its part of theirs, and the doorbells. Set up on a
 * worker; afterwards used with the engine lock held, except for the counters. */
#pragma once

#include "link/counter.h"
#include "link/links.h"
#include "transport/shm.h"

typedef struct neighbour {
    shm_writer writers[CHANNEL_COUNT];
    shm_reader readers[CHANNEL_COUNT];
    shm_view inbox;
    int bell;
    rail_counters counters;
} neighbour;

typedef struct neighbourhood {
    int rank;
    shm_shape shape;
    int inbox_fd;
    int bell;
    engine_watch watch;
    shm_view inbox;
    /* Bits by rank: who has been asked for a chunk, or for room, in vain. */
    uint64_t awaited[CHANNEL_COUNT];
    uint64_t crowded[CHANNEL_COUNT];
    neighbour *peers[RANKS_MAX]; /* NULL for the ranks that are no neighbours */
} neighbourhood;

/* Close it also if this fails. */
belay_status neighbourhood_open(neighbourhood *hood, int rank, int size, size_t chunk_max);
/* The descriptors stay the caller's. */
belay_status neighbourhood_add(neighbourhood *hood, int peer, int inbox_fd, int bell);
/* With the engine lock held. */
belay_status neighbourhood_watch(neighbourhood *hood, engine *watcher);
/* Once the engine has stopped. */
void neighbourhood_close(neighbourhood *hood);

/* Arms the doorbell for whatever was asked for in vain. False if some of that has come meanwhile.
 */
bool neighbourhood_rest(neighbourhood *hood);
