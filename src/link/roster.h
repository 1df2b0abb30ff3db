/* Who the ranks are and where they can be reached. Rendezvous makes it; from then on it is constant
 * and any thread may read it. */
#pragma once

#include <stdbool.h>

#include "link/nic.h"
#include "transport/switchboard.h"

#define RANKS_MAX 64

/* A set of ranks is a word with a bit for each. A negative rank, for "none", has no bit. */
static inline uint64_t rank_bit(int rank)
{
    return rank < 0 ? 0 : UINT64_C(1) << rank;
}

/* size is at least 1. */
static inline uint64_t all_ranks(int size)
{
    return UINT64_MAX >> (64 - size);
}

/* What a rank says about itself. Plain bytes, the same on the wire. */
typedef struct rank_card {
    char host[64];
    int32_t pid;
    uint32_t transports; /* bits 1 << transport_kind */
    uint32_t gpu_blocks; /* 0 without a device */
    uint8_t gpu_uuid[16];
    uint8_t gpu_engine; /* a gpu_engine */
    uint8_t gpu_has_mps;
    uint8_t gpu_p2p;
    uint8_t gpu_multiprocessors;
    nanos peer_timeout;
    board_address board;
    uint8_t launch_number; /* its process's rank at the launcher, plus 1; or 0 */
    nic_list nics;
} rank_card;

typedef struct roster {
    int rank;
    int size;
    rank_card *cards;
    /* Per rank, the lowest rank that it has proved to share a network stack with. */
    int *machine;
} roster;

/* Do two ranks share memory? They do if they are on one machine, give the same host name, and both
 * allow the shm transport. It is an equivalence, and every rank is its own neighbour. */
bool roster_are_neighbours(const roster *group, int a, int b);
/* nics_pair for this rank and a peer. */
int roster_rails(const roster *group, int peer, rail_ends rails[RAILS_MAX]);
/* How to dial a peer over a TCP rail. With a NULL rail, by its local socket. */
call_route roster_route(const roster *group, int peer, const rail_ends *rail);

typedef struct rank_text {
    char text[112];
} rank_text;

/* "rank 3 (node7, pid 812)" */
rank_text roster_describe(const roster *group, int rank);
