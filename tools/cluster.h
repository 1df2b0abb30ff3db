/* A network to break: hosts are anonymous network namespaces, each with one NIC per rail, cabled to
 * that rail's switch. It speaks netlink, so it needs no `ip`, and it vanishes with its processes.
 *
 * Host N has the NIC nNrR on rail R, with the address 10.R.0.(N+1) or fd00:R::(N+1). In the
 * Soft-RoCE guest that network exists already, the hosts share one namespace, and each NIC carries
 * the RDMA device rxe_nNrR.
 *
 * Nothing here asserts: false means that cluster_problem has the reason. One thread at a time. */
#pragma once

#include <stdbool.h>

#define CLUSTER_HOSTS_MAX 8
#define CLUSTER_RAILS_MAX 4
#define CLUSTER_MANAGEMENT_NIC "mgmt"

typedef struct cluster_plan {
    int hosts;
    int rails;
    bool ipv6; /* in place of IPv4 */
    /* Each host first lists a docker0, with the same address everywhere, and a NIC named deadend
     * that shares a subnet with the others' but leads nowhere. */
    bool decoys;
    /* A rate limit lets 128 KiB through at a time, not 16. That costs far less CPU, since no packet
     * has to be split, but a slow rail then stands still between bursts. */
    bool large_bursts;
    /* Each host also has a NIC for launchers, which no fault touches. The switches' namespace is
     * on that network too. */
    bool management;
} cluster_plan;

typedef struct cluster cluster;

/* Moves the calling thread into the switches' namespace for good, so that no later mistake can
 * reach the machine's own network. Without privilege it needs a process of one thread, which
 * becomes root of a user namespace. NULL on failure. */
cluster *cluster_open(const cluster_plan *plan);
/* Takes over the network of tests/rig/softroce-vm and mends it. NULL outside that guest. */
cluster *cluster_open_softroce(const cluster_plan *plan);
bool cluster_is_softroce_guest(void);
void cluster_close(cluster *c);
const char *cluster_problem(void);

/* Moves the calling thread, and what it starts afterwards, onto a host. */
bool cluster_enter(const cluster *c, int host);
/* A descriptor for setns. It stays the cluster's. */
int cluster_namespace(const cluster *c, int host);

/* One NIC, and the cable from it to its port of the switch. */
typedef struct cable {
    int host;
    int rail;
} cable;

typedef struct cluster_text {
    char text[48];
} cluster_text;

cluster_text cluster_nic_name(cable at);
cluster_text cluster_address(const cluster *c, cable at);
cluster_text cluster_management_address(const cluster *c, int host);

/* A host sees its own NIC or port go down; the others do not. */
bool cluster_set_nic(cluster *c, cable at, bool is_up);
bool cluster_set_port(cluster *c, cable at, bool is_up);
bool cluster_set_address(cluster *c, cable at, bool is_present);
/* The NIC has a second address, on a subnet of its own. */
bool cluster_set_alias(cluster *c, cable at, bool is_present);

/* No host sees these. */
bool cluster_drop_all(cluster *c, cable at, bool is_dropping);
bool cluster_drop_inbound(cluster *c, cable at, bool is_dropping);
/* As a switch with too small an MTU: handshakes get to the host, data does not. */
bool cluster_drop_large_frames(cluster *c, cable at, bool is_dropping);
/* The hosts in `island` (bits 1 << host) reach only each other. 0 joins them to the rest again. */
bool cluster_partition(cluster *c, unsigned island);

/* As a firewall that rejects: whatever the host sends to the other by TCP is answered with a reset.
 */
bool cluster_reject(cluster *c, int host, int other, bool is_rejecting);

/* A NIC whose address request was lost asks again after that long, not after a second. Timeouts far
 * below the defaults need it, or a mended cable stays silent for longer than they allow. */
bool cluster_set_address_retry(cluster *c, cable at, int milliseconds);

/* Limits what flows into the host. A change keeps the frames that are queued; 0 drops them and
 * lifts the limit. It and dropping large frames replace each other. */
bool cluster_limit_rate(cluster *c, cable at, int megabits_per_second);
/* How much is waiting behind that limit. */
bool cluster_queued_bytes(cluster *c, cable at, unsigned *bytes);

/* Resets the host's TCP connections that use the NIC's address, and says how many there were. */
bool cluster_reset_connections(cluster *c, cable at, int *count);
