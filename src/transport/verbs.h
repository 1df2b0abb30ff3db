/* The RDMA transport, on a libibverbs that is loaded at run time. Any thread, but these calls open
 * devices and may block: never on a loop. */
#pragma once

#include <belay.h>
#include <stdbool.h>

#include "transport/address.h"

/* One port of an RDMA device. A RoCE port's address is that of its best GID, with the prefix of its
 * interface. An InfiniBand port's is its GID: version 6, a 64-bit prefix, usually fe80::. */
typedef struct verbs_port {
    nic nic;
    bool is_up;
} verbs_port;

/* BELAY_ERR_UNSUPPORTED, with the reason, unless some RDMA port is up. */
belay_status verbs_available(void);

/* Lists the ports that have an address, up or not. Returns how many; 0 without libibverbs. */
int verbs_list_ports(verbs_port *ports, int capacity);
