/* The cluster's requests to the kernel. A netlink socket acts on the namespace in which it was
 * made. Each function returns 0 or an errno. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct netlink_address {
    int family;
    int prefix_bits;
    uint8_t bytes[16];
} netlink_address;

int netlink_find(int route, const char *name, int *index);
int netlink_add_bridge(int route, const char *name);
/* The near end gets `index`; the far end is made in another namespace. */
int netlink_add_veth(int route, const char *name, int index, const char *far_name,
                     int far_namespace);
int netlink_set_up(int route, const char *name, bool is_up);
/* A NULL bridge takes the port off its own. */
int netlink_set_bridge(int route, const char *port, const char *bridge);
/* Whether the bridge sends any frame out of this port. */
int netlink_set_delivery(int route, const char *port, bool delivers);
/* Succeeds if it is so already. */
int netlink_set_address(int route, const char *name, const netlink_address *address,
                        bool is_present);
/* What is sent to that one address is delivered on this host. */
int netlink_set_local_route(int route, const char *name, const netlink_address *address,
                            bool is_present);
/* How long the interface waits before it asks again for a neighbour's hardware address. */
int netlink_set_neighbour_retry(int route, const char *name, int family, uint64_t milliseconds);
/* A token bucket on what leaves the interface; it drops frames larger than itself. A rate of 0
 * removes it. */
int netlink_set_bucket(int route, const char *name, uint32_t bytes_per_second,
                       uint32_t bucket_bytes, uint32_t queue_bytes);
int netlink_queued_bytes(int route, const char *name, uint32_t *bytes);

/* On a NETLINK_SOCK_DIAG socket. */
int netlink_reset_connections(int diag, const netlink_address *local, int *count);
