/* The command line of `belay run`. */
#pragma once

#include <stdbool.h>

#define LOCAL_RANKS_MAX 64

typedef struct run_request {
    char **command;
    int ranks;
    int nodes;
    int node_rank;
    char *root;       /* or NULL */
    int max_respawns; /* of each rank */
    bool respawns;
    bool joins;
    bool preloads_nccl;
    bool no_prefix;
    bool quiet;
    bool wants_help;
} run_request;

/* Prints the help if that is asked for. False once it has said what is wrong. */
bool run_request_read(int argc, char **argv, run_request *asked);

static inline int run_first_rank(const run_request *asked)
{
    return asked->node_rank * asked->ranks;
}

/* Are all ranks of the job started here? */
static inline bool run_is_whole_job(const run_request *asked)
{
    return asked->nodes == 1 && !asked->joins;
}
