#include "transport/interfaces.h"

#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "util/fd.h"

/* From <linux/if.h>, which clashes with <net/if.h>. IFF_RUNNING lags it by up to a second. */
#define FLAG_LOWER_UP (1U << 16)

static uint8_t count_prefix_bits(const struct sockaddr *netmask)
{
    ip_address mask = address_from_socket(netmask);
    int bits = 0;
    for (size_t i = 0; i < sizeof mask.bytes; i++)
        bits += __builtin_popcount(mask.bytes[i]);
    return (uint8_t)bits;
}

static void add_version(interface_table *table, const struct ifaddrs *all, int version)
{
    for (; all && table->count < INTERFACE_ADDRESSES_MAX; all = all->ifa_next) {
        ip_address address = address_from_socket(all->ifa_addr);
        if (address.version != version || !(all->ifa_flags & IFF_UP) ||
            address_is_link_local(&address))
            continue;

        interface_address *entry = &table->entries[table->count++];
        address.prefix_bits = count_prefix_bits(all->ifa_netmask);
        *entry =
            (interface_address){.address = address, .has_carrier = all->ifa_flags & FLAG_LOWER_UP};
        /* "eth0:1" labels an address of eth0. */
        snprintf(entry->name, sizeof entry->name, "%.*s", (int)strcspn(all->ifa_name, ":"),
                 all->ifa_name);
    }
}

bool interfaces_read(interface_table *table)
{
    struct ifaddrs *all = NULL;
    table->count = 0;
    if (getifaddrs(&all) != 0)
        return false;
    add_version(table, all, 4);
    add_version(table, all, 6);
    freeifaddrs(all);
    return true;
}

const interface_address *interfaces_find(const interface_table *table, const ip_address *address)
{
    for (int i = 0; i < table->count; i++)
        if (address_equals(&table->entries[i].address, address))
            return &table->entries[i];
    return NULL;
}

bool interface_is_unplugged(const char *name)
{
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    int fd = fd_adopt(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    bool is_known = fd >= 0 && ioctl(fd, SIOCGIFFLAGS, &request) == 0;
    fd_close(&fd);
    return is_known && !(request.ifr_flags & IFF_RUNNING);
}
