/* The decisions of the RDMA transport: how two queue pairs address each other, how long they retry,
 * which devices will do, and what an error means. Pure functions. */
#pragma once

#include <stdbool.h>

#include "transport/verbs_library.h"
#include "util/clock.h"

/* Frames that may be in flight each way. Half of them are credited back at a time, so at most two
 * bare credits are on their way as well, and each takes a receive. */
#define RING_SLOTS 64
#define SEND_DEPTH (2 * RING_SLOTS) /* a payload and a header each */
#define RECEIVE_DEPTH (RING_SLOTS + 4)

/* Soft-RoCE takes 7 to mean for ever. */
#define RETRIES 6

typedef struct remote_area {
    uint64_t address;
    uint32_t bytes;
    uint32_t key;
} remote_area;

/* What a queue pair tells its peer. Plain bytes, the same on the wire. */
typedef struct queue_card {
    remote_area landing;
    remote_area headers;
    uint8_t gid[16];
    uint32_t number;
    uint32_t first_sequence;
    uint16_t lid;
    uint8_t gid_type; /* enum ibv_gid_type */
    uint8_t mtu;      /* enum ibv_mtu */
    uint8_t needs_global_route;
    uint8_t unused[3];
} queue_card;

/* Why the two cannot be connected; NULL if they can. */
const char *path_obstacle(const queue_card *own, const queue_card *peer);
/* The attributes that make a queue pair ready to receive. */
struct ibv_qp_attr path_to_peer(const queue_card *own, const queue_card *peer, uint8_t port,
                                uint8_t gid_index);
/* The longest wait for an acknowledgement, as its exponent, that lets every retry fit. */
uint8_t path_ack_timeout(nanos rail_timeout);

/* A length or access error, as opposed to one of the path or the peer. */
bool completion_is_faulty(enum ibv_wc_status status);

typedef struct device_needs {
    int links;
    size_t area_bytes; /* a link's source, and as much for its landing area */
    size_t payload_max;
} device_needs;

/* Refuses with the limit that is too low. */
belay_status device_check_limits(const char *name, const struct ibv_device_attr *device,
                                 const struct ibv_port_attr *port, const device_needs *needs);
/* What one device locks once every link is open. */
size_t device_locked_bytes(const device_needs *needs);
