#include "transport/address.h"

#include <arpa/inet.h>
#include <string.h>

const char *const transport_names[TRANSPORT_COUNT] = {
    [TRANSPORT_SHM] = "shm", [TRANSPORT_VERBS] = "verbs", [TRANSPORT_TCP] = "tcp"};

static int bytes_of(const ip_address *address)
{
    return address->version == 4 ? 4 : 16;
}

ip_address address_from_socket(const struct sockaddr *socket)
{
    ip_address address = {0};
    if (socket && socket->sa_family == AF_INET) {
        address.version = 4;
        memcpy(address.bytes, &((const struct sockaddr_in *)socket)->sin_addr, 4);
    } else if (socket && socket->sa_family == AF_INET6) {
        const struct in6_addr *v6 = &((const struct sockaddr_in6 *)socket)->sin6_addr;
        address.version = IN6_IS_ADDR_V4MAPPED(v6) ? 4 : 6;
        memcpy(address.bytes, v6->s6_addr + 16 - bytes_of(&address), (size_t)bytes_of(&address));
    }
    return address;
}

socklen_t address_to_socket(const ip_address *address, uint16_t port, socket_address *socket)
{
    memset(socket, 0, sizeof *socket);
    if (address->version == 4) {
        socket->v4.sin_family = AF_INET;
        socket->v4.sin_port = htons(port);
        memcpy(&socket->v4.sin_addr, address->bytes, 4);
        return sizeof socket->v4;
    }
    socket->v6.sin6_family = AF_INET6;
    socket->v6.sin6_port = htons(port);
    memcpy(&socket->v6.sin6_addr, address->bytes, 16);
    return sizeof socket->v6;
}

ip_address address_loopback(int version)
{
    if (version == 4)
        return (ip_address){.version = 4, .prefix_bits = 8, .bytes = {127, 0, 0, 1}};
    return (ip_address){.version = 6, .prefix_bits = 128, .bytes[15] = 1};
}

bool address_equals(const ip_address *a, const ip_address *b)
{
    return a->version == b->version && memcmp(a->bytes, b->bytes, (size_t)bytes_of(a)) == 0;
}

bool address_shares_subnet(const ip_address *a, const ip_address *b)
{
    int bits = a->prefix_bits > b->prefix_bits ? a->prefix_bits : b->prefix_bits;
    if (a->version != b->version || bits > 8 * bytes_of(a))
        return false;
    for (int bit = 0; bit < bits; bit++)
        if ((a->bytes[bit / 8] ^ b->bytes[bit / 8]) & (0x80 >> bit % 8))
            return false;
    return true;
}

bool address_is_loopback(const ip_address *address)
{
    ip_address v6 = address_loopback(6);
    return address->version == 4 ? address->bytes[0] == 127 : address_equals(address, &v6);
}

bool address_is_link_local(const ip_address *address)
{
    const uint8_t *bytes = address->bytes;
    if (address->version == 4)
        return bytes[0] == 169 && bytes[1] == 254;
    return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

address_text address_describe(const ip_address *address)
{
    address_text described = {"none"};
    if (address->version)
        inet_ntop(address->version == 4 ? AF_INET : AF_INET6, address->bytes, described.text,
                  sizeof described.text);
    return described;
}
