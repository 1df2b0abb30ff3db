/* Turns operations into the arguments of one launch. No CUDA; one thread at a time. */
#pragma once

#include "gpu/geometry.h"
#include "progress/ledger.h"

#define CACHED_SCHEDULES 16

typedef struct cached_schedule {
    schedule_choice choice;
    schedule steps;
} cached_schedule;

typedef struct planner {
    geometry geometry;
    launch_header header; /* with what is the same in every launch */
    const struct window_paths *window_paths;
    topology topology;
    int islands[KERNEL_RANKS_MAX];
    cached_schedule cache[CACHED_SCHEDULES];
    unsigned evictions;
} planner;

void planner_free(planner *planner);
/* The schedule stays valid until the next call with this planner. */
belay_status planner_schedule(planner *planner, const op_signature *signature,
                              const schedule **found);

/* Each writes to `header`, which has room for ARGUMENTS_MAX bytes. */
belay_status arguments_for_kernel(planner *planner, const posted_op *const *ops, size_t count,
                                  launch_header *header, grid *shape);
belay_status arguments_for_copy_engine(planner *planner, const posted_op *op,
                                       launch_header *header);

static inline void *arguments_at(const launch_header *header, size_t offset)
{
    return (char *)header + offset;
}

/* In posting order. */
static inline collective_work *arguments_collectives(const launch_header *header)
{
    return arguments_at(header, header->collectives);
}
