/* A rank's links to the peers that are no neighbours, and the notes that other threads leave for
 * them. With the engine lock held, unless said. */
#pragma once

#include "link/remote.h"

typedef struct network {
    remote_context context;
    remote *peers[RANKS_MAX]; /* NULL for neighbours; constant after network_attach */
    uint64_t open;            /* bits by rank: links in use */
    bool is_stopped;

    atomic_bool has_notes;
    _Atomic uint64_t left;            /* bits by rank */
    _Atomic uint64_t nics[RANKS_MAX]; /* the NICs that went down, and those that are up again */
    atomic_uint flushes_asked;
    atomic_uint flushes_begun;
} network;

/* On a worker, on a zeroed network. Close it also if one of these fails. The first leaves `nics`
 * with the RDMA devices that can be used, and refuses only to say why none can. */
belay_status network_open(network *net, const links_plan *plan, size_t chunk_max, nic_list *nics);
belay_status network_attach(network *net, const roster *group);
/* On a worker, once the engine has stopped. */
void network_close_wires(network *net);
void network_close(network *net);

/* Opens it on first use. NULL if that fails, or after network_stop. */
peer_link *network_link(network *net, int peer);
bool network_poll(network *net, nanos now);
nanos network_rest(network *net, nanos now);
/* Closes every connection, for good. */
void network_stop(network *net);

/* Any thread; see links.h. */
void network_flush(network *net);
bool network_is_flushed(const network *net);
void network_note_nic(network *net, int rank, int index, bool is_up);
void network_note_left(network *net, int peer);
int network_find_unreachable(network *net, nanos patience, char *tried, size_t capacity);
