/* The create or destroy of a window. A worker does the work, step by step, and may block in CUDA;
 * the control loop keeps the token, so that it ends on time all the same. The communicator stays
 * entered until the worker has finished. */
#pragma once

#include "comm/assembly.h"
#include "member/timer.h"

typedef struct window_job window_job;

typedef struct window_job_kind {
    /* On the worker. Gives what the token is to end with. */
    belay_status (*work)(window_job *job);
    /* The rest on the control loop. After a halt, and once the deadline has passed. */
    void (*on_halt)(window_job *job);
    void (*on_deadline)(window_job *job);
    /* After the work; it ends the token, if that is still to do, and frees the job. */
    void (*finish)(window_job *job);
    bool (*is_quiet)(abort_part *part);
} window_job_kind;

struct window_job {
    const window_job_kind *kind;
    assembly *parts;
    belay_window *window;
    request *request; /* NULL once the token has ended */
    _Atomic nanos deadline;

    /* window_job.c's own. */
    belay_status outcome;
    bool has_begun;
    bool has_worker;
    timer tend;
    loop_task step; /* begins it, and finishes it */
    abort_part stopper;
};

/* With the first five filled in, and the communicator entered. */
void window_job_start(window_job *job);
/* On the control loop. */
void window_job_end_token(window_job *job, belay_status status);

/* ---- On the worker ---- */

void window_job_set_deadline(window_job *job, nanos deadline);
/* Sleeps until is_done, which runs with the engine lock held. */
void window_job_await(window_job *job, bool (*is_done)(window_job *job));
/* Takes the window out of the communicator, and frees it. */
void window_job_discard(window_job *job, window *live);
