/* What the wires of one communicator share: the open RDMA ports, the links' memory as registered
 * with each, and a count of the workers that use them. Any thread. */
#pragma once

#include "transport/address.h"
#include "transport/transport.h"
#include "transport/verbs_library.h"

typedef struct rdma_port {
    nic nic;
    struct ibv_context *context; /* NULL for a NIC of another transport */
    struct ibv_pd *domain;
    bool is_up; /* as last reported; the control loop's */
    pthread_mutex_t lock;
    list_node registrations;
} rdma_port;

typedef struct link_registration {
    struct ibv_mr *source;
    struct ibv_mr *landing; /* only this may be written by the peer */
    list_node node;
} link_registration;

/* NULL if that NIC of the card is not an open RDMA port. */
rdma_port *devices_port(verbs_devices *devices, int index);

/* On a worker. Registers the memory at its first use with this port, until verbs_close. NULL, with
 * errno set, on failure. */
const link_registration *port_register(rdma_port *port, const wire_memory *memory);
/* On a worker. Whole pages, which a forked child will not inherit. NULL with errno set. */
struct ibv_mr *port_register_pages(rdma_port *port, const void *pages, size_t bytes, int access);

/* verbs_close waits until each hold has been released. */
void devices_hold(verbs_devices *devices);
void devices_release(verbs_devices *devices);
