/* This host's interfaces and RDMA ports, and which of them lead to which of a peer's. A rail is one
 * such pair. Any thread. */
#pragma once

#include <belay.h>

#include "transport/address.h"

#define NICS_MAX 16
#define RAILS_MAX 12 /* to one peer */

/* Plain bytes, the same on the wire. */
typedef struct nic {
    char name[32];      /* "eth0", "mlx5_0" */
    uint8_t transport;  /* TRANSPORT_TCP or TRANSPORT_VERBS */
    uint8_t port;       /* of an RDMA device */
    ip_address address; /* for RoCE, that of its GID; for InfiniBand, the GID itself */
} nic;

typedef struct nic_list {
    uint32_t count;
    nic nics[NICS_MAX];
} nic_list;

/* Indices into the two lists. */
typedef struct rail_ends {
    uint8_t own;
    uint8_t peer;
} rail_ends;

/* Lists the NICs of these transports (bits 1 << transport_kind) that `names` allows: a comma list,
 * or empty for all that are up. A name that does not exist is refused, with those that do. */
belay_status nics_find(const char *names, unsigned transports, nic_list *found);

/* The rails worth trying between two ranks, best first, verbs before TCP. A pure function: both
 * ends get the same rails in the same order, so an index names a rail. same_machine says that they
 * share a network stack. Returns how many. */
int nics_pair(const nic_list *own, const nic_list *peer, int own_is_lower_rank, int same_machine,
              rail_ends rails[RAILS_MAX]);
