/* Turns NCCL_SOCKET_IFNAME and NCCL_IB_HCA into a value of the option `rails`. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "nccl/abi.h"

/* A filter is a list of prefixes. With = in front they are whole names, and with ^ in front of all
 * that the list says what to leave out. What follows a colon, such as a port, is ignored. An empty
 * filter passes everything. */
bool nic_filter_passes(const char *filter, const char *name);

typedef struct rail_choice {
    char names[1024];
    bool has_rdma;
} rail_choice;

/* Applies the filters to this host's interfaces and RDMA devices; rdma_filter is NULL for none of
 * the latter. Refuses if no interface is left. */
ncclResult_t nic_filter_choose(const char *interface_filter, const char *rdma_filter,
                               rail_choice *choice);
