/* The addresses of this network stack's interfaces. Any thread. */
#pragma once

#include <net/if.h>
#include <stddef.h>

#include "transport/address.h"

#define INTERFACE_ADDRESSES_MAX 128

typedef struct interface_address {
    char name[IF_NAMESIZE];
    ip_address address;
    bool has_carrier;
} interface_address;

typedef struct interface_table {
    int count;
    interface_address entries[INTERFACE_ADDRESSES_MAX];
} interface_table;

/* Those that are up, without link-local addresses, IPv4 first. Sets errno on failure. */
bool interfaces_read(interface_table *table);
/* The entry that has this address, or NULL. */
const interface_address *interfaces_find(const interface_table *table, const ip_address *address);
/* Is it known to be down, or to have no carrier? Unlike interfaces_read, it waits for no lock. */
bool interface_is_unplugged(const char *name);
