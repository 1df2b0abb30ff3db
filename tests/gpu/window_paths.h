/* Running a scenario on each path that a put can take, and scripts for kernels. */
#pragma once

#include "gpu/window_kernels.h"
#include "harness/cuda_check.h"
#include "harness/window.h"

/* Bits, to be combined. To look into one path, set TEST_PATHS to its number. */
enum {
    PATH_KERNEL = 1,    /* peer-mapped memory */
    PATH_COPY = 2,      /* the copy engine */
    PATH_AUTO = 4,      /* short kernels and stream waits, since the ranks time-slice one GPU */
    PATH_PROXY_SHM = 8, /* one host, but no mapping */
    PATH_PROXY_TCP = 16,
    PATHS_MAPPED = PATH_KERNEL | PATH_COPY | PATH_AUTO,
    PATHS_PROXY = PATH_PROXY_SHM | PATH_PROXY_TCP,
    PATHS_ALL = PATHS_MAPPED | PATHS_PROXY
};

/* With the other ranks, renews the communicator on one path. With PATH_PROXY_TCP, the odd ranks are
 * on a second host. */
void use_path(job_rank *self, unsigned path);
/* A job whose ranks have the kernels loaded, and run the scenario on each of the paths. */
void run_on_paths(int ranks, unsigned paths, void (*scenario)(job_rank *self));
/* The same with two ranks that are threads of one process, so that their kernels really run at the
 * same time. They have no board to meet on, and must free nothing while the other's kernel waits.
 */
void run_side_by_side(unsigned paths, void (*scenario)(job_rank *self));

belay_device_window handle_of(const rank_window *w, int64_t timeout_ms);

verdict *verdict_new(const job_rank *self);
/* Waits for the rank's stream, and expects no wrong value and no error so far. */
void expect_clean(const job_rank *self, const verdict *result);

#define SCRIPT_STEPS 256

typedef struct script {
    step *steps;
    int count;
} script;

/* A process has one: this empties it. The first call needs an idle GPU. */
script script_new(void);
step *script_add(script *s, step next);
/* On the rank's stream. */
void script_launch(const script *s, const job_rank *self, team_kind team, belay_device_window w);
/* Waits for the stream. The steps before `first_failed` gave BELAY_OK, and the rest `cause`. */
void expect_script_fails(const script *s, const job_rank *self, int first_failed,
                         belay_status cause);
void expect_script_ok(const script *s, const job_rank *self);
