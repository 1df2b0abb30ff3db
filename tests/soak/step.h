/* One step of a worker in the soak: a few random operations and a put, posted together, with every
 * OK checked against the reference. */
#pragma once

#include "soak/stage.h"

typedef struct workbench {
    stage *shared;
    seat *own;
    void *stream; /* on a GPU */
    belay_comm *comm;
    /* The rest are the communicator's: zero them with each new one. */
    belay_window *window;
    uint64_t puts;
    bool is_window_on_gpu;
} workbench;

/* Waits for the token's end. A hang fails the soak. */
belay_status step_await(const workbench *bench, belay_token token, const char *what);
/* The ranks give the same number, and meet between steps. False if an operation has failed. */
bool step_run(workbench *bench, uint64_t number);
