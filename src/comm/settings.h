/* The options of one communicator, resolved from its config, the environment, the launcher and the
 * defaults. Any thread. */
#pragma once

#include "gpu/gpu.h"
#include "member/members_file.h"
#include "member/rendezvous.h"
#include "util/log.h"

#define NO_DEVICE (-1)

typedef enum on_failure {
    ON_FAILURE_RELEASE,
    ON_FAILURE_HOLD,
    ON_FAILURE_SPREAD
} on_failure;

typedef struct settings {
    int rank;
    int size;
    meeting_point point;
    char roots[BELAY_ADDRESSES_MAX]; /* the option root, of which `point` has the first */
    uint16_t kept_port; /* of the root that this rank served at create, or 0; children inherit it */
    char members_file[MEMBERS_PATH_MAX];
    bool is_joiner;
    bool has_no_quorum;
    secret_key key;
    char name[64];
    char host[64];
    int device;
    int gpu_blocks;
    bool gpu_p2p;
    gpu_engine gpu_engine;
    on_failure on_failure;
    nanos hold_timeout;
    bool fails_together;
    unsigned transports; /* bits 1 << transport_kind */
    char rails[256];     /* for nics_find */
    int tcp_threads;     /* or LINKS_THREADS_AUTO */
    int first_port;
    int last_port;
    nanos init_timeout;
    nanos op_timeout;
    nanos peer_timeout;
    nanos rail_timeout;
    int max_in_flight;
    log_level log;
    char dump_dir[512]; /* empty: none */
    char feed[256];
} settings;

/* config may be NULL. A refusal names the option, or the variable that it came from. */
belay_status settings_resolve(const belay_config *config, settings *resolved);
/* The same for a join, which has no rank or size yet. */
belay_status settings_resolve_joiner(const belay_config *config, settings *resolved);
/* For a child of a split: the parent's settings, but for what is set on config, which may be NULL.
 * The split gives rank, size, root and secret, so config's are ignored. */
belay_status settings_inherit(const belay_config *config, const settings *parent, settings *child);
