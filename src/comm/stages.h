/* The stages in which an assembly is built, for assembly.c, which runs them. */
#pragma once

#include "comm/assembly.h"

/* One on a worker has ended when it returns. One on the control loop has `advance` handed over. */
typedef struct stage {
    belay_status (*run)(assembly *parts);
    bool on_worker;
    bool needs_gpus;
} stage;

/* The first, if `done` is NULL. The last stage does not advance. */
const stage *stage_after(const assembly *parts, const stage *done);
