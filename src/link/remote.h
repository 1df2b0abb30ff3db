/* One peer that is reached over the network: it ties a peer_link to real NICs, memory, wires and
 * the dialler, and puts the link's news into words. With the engine lock held, unless said. */
#pragma once

#include "link/dialler.h"
#include "link/peer_link.h"

/* What all the remotes of a communicator share. */
typedef struct remote_context {
    links_plan plan;
    const roster *roster;
    size_t chunk_max;
    int strands; /* that this rank allows on each TCP wire */
    verbs_devices *devices;
    dialler *dialler;
    bool is_flushing;
} remote_context;

typedef struct remote {
    const remote_context *context;
    int peer;
    int rail_count;
    rail_ends rails[RAILS_MAX];
    /* The TCP routes, also if data may not take them: verbs rails are dialled over one. */
    int route_count;
    rail_ends routes[RAILS_MAX];
    int route_of[RAILS_MAX];
    uint32_t strands_epoch[RAILS_MAX]; /* of the last wire whose strands were dialled */
    peer_link *link;                   /* NULL until its first use */
    char *annex;
    size_t annex_bytes;
    bool has_left;
    nanos waiting_since; /* for a rail; it counts as stranded once each has been tried */
    struct {
        uint64_t bytes;
        nanos next_at;
    } fed[RAILS_MAX]; /* what the feed has been told */

    /* Any thread. */
    rail_counters counters[RAILS_MAX];
    atomic_bool is_unflushed;
    _Atomic nanos stranded_since;
    pthread_mutex_t errors_lock;
    char errors[RAILS_MAX][64];
} remote;

/* Finds the rails whose transport both ranks allow; there may be none. Takes no lock. */
void remote_init(remote *r, const remote_context *context, int peer);
/* How many connections the dialler must tell apart: the rails' wires, and then their strands. */
int remote_line_count(const remote *r);
/* Opens the link on first use. NULL if that fails, which has failed the scope. */
peer_link *remote_link(remote *r);
void remote_take_result(remote *r, const dial_result *result, nanos now);
/* Dials the strands of wires that have become busy. */
void remote_widen(remote *r);
/* The masks are bits by index into the card of this rank, or else of the peer. */
void remote_note_nics(remote *r, bool are_own, unsigned went_down, unsigned came_up, nanos now);
/* Brings what other threads read up to date. */
void remote_publish(remote *r, nanos now);
/* On a worker, once the engine has stopped. The first waits for the wires to close; the second
 * comes after the RDMA devices have been closed. */
void remote_close_wires(remote *r);
void remote_free_link(remote *r);

/* Any thread. */
void remote_rail_stats(const remote *r, int index, belay_rail_stats *stats);
/* "eth0 to 10.0.0.2: Connection timed out; ..." */
void remote_describe_errors(remote *r, char *text, size_t capacity);
