/* Lists the RDMA ports of this host. */
#include "transport/verbs.h"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

#include "transport/verbs_gid.h"
#include "util/refusal.h"

typedef struct port_search {
    verbs_port *ports;
    int capacity;
    int count;
    struct ifaddrs *interfaces;
    char problem[128]; /* why there may be none */
} port_search;

static const uint8_t *address_bytes(const struct sockaddr *address, int version)
{
    if (!address || address->sa_family != (version == 4 ? AF_INET : AF_INET6))
        return NULL;
    if (version == 4)
        return (const uint8_t *)&((const struct sockaddr_in *)(const void *)address)->sin_addr;
    return ((const struct sockaddr_in6 *)(const void *)address)->sin6_addr.s6_addr;
}

/* A GID has no prefix, and rails are paired by subnet. */
static void take_prefix_of_interface(const struct ifaddrs *interfaces, ip_address *address)
{
    size_t length = address->version == 4 ? 4 : 16;
    for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next) {
        const uint8_t *bytes = address_bytes(entry->ifa_addr, address->version);
        const uint8_t *mask = address_bytes(entry->ifa_netmask, address->version);
        if (!bytes || !mask || memcmp(bytes, address->bytes, length) != 0)
            continue;
        address->prefix_bits = 0;
        for (size_t i = 0; i < length; i++)
            address->prefix_bits += (uint8_t)__builtin_popcount(mask[i]);
        return;
    }
}

static void list_port(port_search *search, struct ibv_context *context, uint8_t number)
{
    const char *name = ibv.get_device_name(context->device);
    struct ibv_port_attr attributes;
    if (verbs_query_port(context, number, &attributes) != 0)
        return;

    gid_table table;
    gid_table_read(context, number, attributes.gid_tbl_len, &table);
    const struct ibv_gid_entry *gid = gid_choose(&table);
    if (!gid) {
        snprintf(search->problem, sizeof search->problem, "%s has no address", name);
        return;
    }

    verbs_port *port = &search->ports[search->count++];
    *port = (verbs_port){
        .nic = {.transport = TRANSPORT_VERBS, .port = number, .address = gid_address(gid)},
        .is_up = attributes.state == IBV_PORT_ACTIVE,
    };
    snprintf(port->nic.name, sizeof port->nic.name, "%s", name);
    if (gid->gid_type != IBV_GID_TYPE_IB)
        take_prefix_of_interface(search->interfaces, &port->nic.address);
    if (!port->is_up)
        snprintf(search->problem, sizeof search->problem, "%s is down", name);
}

static void list_device(port_search *search, struct ibv_device *device)
{
    const char *name = ibv.get_device_name(device);
    /* iWARP connects only through the RDMA connection manager; EFA has no RC queue pairs. */
    if (device->transport_type != IBV_TRANSPORT_IB) {
        snprintf(search->problem, sizeof search->problem, "%s is not InfiniBand or RoCE", name);
        return;
    }
    if (strlen(name) >= sizeof search->ports->nic.name) {
        snprintf(search->problem, sizeof search->problem, "the name %s is too long", name);
        return;
    }
    struct ibv_context *context = ibv.open_device(device);
    if (!context) {
        snprintf(search->problem, sizeof search->problem, "cannot open %s: %m", name);
        return;
    }

    struct ibv_device_attr limits;
    int ports = ibv.query_device(context, &limits) == 0 ? limits.phys_port_cnt : 0;
    for (int number = 1; number <= ports && search->count < search->capacity; number++)
        list_port(search, context, (uint8_t)number);
    ibv.close_device(context);
}

static void list_all(port_search *search)
{
    snprintf(search->problem, sizeof search->problem, "this host has no RDMA device");
    int count = 0;
    struct ibv_device **devices = ibv.get_device_list(&count);
    if (!devices)
        return;

    if (count == 0 || getifaddrs(&search->interfaces) != 0)
        search->interfaces = NULL;
    for (int i = 0; i < count; i++)
        list_device(search, devices[i]);
    if (search->interfaces)
        freeifaddrs(search->interfaces);
    ibv.free_device_list(devices);
}

int verbs_list_ports(verbs_port *ports, int capacity)
{
    port_search search = {.ports = ports, .capacity = capacity};
    if (verbs_load() == BELAY_OK)
        list_all(&search);
    return search.count;
}

belay_status verbs_available(void)
{
    belay_status status = verbs_load();
    if (status != BELAY_OK)
        return status;

    verbs_port ports[64];
    port_search search = {.ports = ports, .capacity = 64};
    list_all(&search);
    for (int i = 0; i < search.count; i++)
        if (ports[i].is_up)
            return BELAY_OK;
    return refuse(BELAY_ERR_UNSUPPORTED, "%s", search.problem);
}
