/* One reliable queue pair with its completion queue and rings of headers: made, connected and
 * destroyed. All but queue_post_receive may block for seconds, so they run on workers. */
#pragma once

#include "transport/verbs_devices.h"
#include "transport/verbs_path.h"

typedef struct header_rings {
    frame_header incoming[RING_SLOTS];
    frame_header outgoing[RING_SLOTS];
} header_rings;

/* Starts zeroed. */
typedef struct verbs_queue {
    const link_registration *memory;
    header_rings *rings;
    struct ibv_mr *rings_region;
    struct ibv_comp_channel *channel; /* nonblocking */
    struct ibv_cq *completions;       /* of both sends and receives */
    struct ibv_qp *pair;
    bool inlines_headers;
    uint8_t port;
    uint8_t gid_index;
    queue_card own;
    queue_card peer;
} verbs_queue;

/* These two refuse with errno set. Whatever they give, queue_destroy must follow. */

/* Fills in `own`, and posts every receive. */
belay_status queue_create(verbs_queue *queue, rdma_port *port, const wire_memory *memory);
/* To `peer`, which the caller has filled in. */
belay_status queue_connect(verbs_queue *queue, nanos rail_timeout);

/* Returns 0 or an errno. */
int queue_post_receive(verbs_queue *queue);

/* Nothing lands afterwards. Usually far quicker than queue_destroy, which can wait on ARP. */
void queue_stop(verbs_queue *queue);
void queue_destroy(verbs_queue *queue);
