/* The kernel's word on this host's interfaces, from one netlink socket per process. An interface
 * is up while it has a carrier and the address on the rank's card. Control loop only. */
#pragma once

#include <stdbool.h>

#include "link/nic.h"
#include "util/list.h"

typedef struct netlink_listener {
    const nic_list *nics; /* only its TCP entries are followed */
    /* It must not add or remove a listener. */
    void (*changed)(struct netlink_listener *listener, int nic, bool is_up);
    uint32_t without_carrier; /* a bit for each NIC */
    uint32_t without_address;
    list_node node;
} netlink_listener;

/* The caller fills in the first two fields, and zeroes the rest. */
belay_status netlink_listen(netlink_listener *listener);
/* Harmless if it is not listening. */
void netlink_stop(netlink_listener *listener);
