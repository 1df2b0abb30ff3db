/* For a command that is built on `belay run`: set these before calling run_command. Each may be
 * NULL. */
#pragma once

#include <stdbool.h>

typedef struct run_hooks {
    /* In the rank's process, just before its program runs. False, with errno, stops it. */
    bool (*before_start)(int rank);
    /* In the keeper, once the program runs. Until then a stopped rank would hold the keeper up. */
    void (*after_start)(int rank, int pid);
    /* In the launcher. */
    void (*after_end)(int rank, int pid, int wait_status);
} run_hooks;

extern run_hooks launcher_hooks;
