/* This host's interfaces and RDMA ports, and which of them lead to which of a peer's. A rail is one
 * such pair. Any thread. */
#pragma once

#include <belay.h>

#include "transport/address.h"

#define RAILS_MAX 12 /* to one peer */

/* Indices into the two lists. */
typedef struct rail_ends {
    uint8_t own;
    uint8_t peer;
} rail_ends;

/* Lists the NICs of these transports (bits 1 << transport_kind) that `names` allows: a comma list,
 * or empty for all that are up. A name that does not exist is refused, with those that do.
 *
 * Control connections need TCP, so interfaces are listed whatever the transports, and all of them
 * if `names` has only RDMA devices. Loopback is always listed, last. With verbs it may block. */
belay_status nics_find(const char *names, unsigned transports, nic_list *found);
/* Only the check of the names, which opens no device. */
belay_status nics_check_names(const char *names);

/* The rails worth trying between two ranks, best first, verbs before TCP. A pure function: both
 * ends get the same rails in the same order, so an index names a rail. same_machine says that they
 * share a network stack: their one TCP rail is then loopback. Returns how many. */
int nics_pair(const nic_list *own, const nic_list *peer, int own_is_lower_rank, int same_machine,
              rail_ends rails[RAILS_MAX]);
