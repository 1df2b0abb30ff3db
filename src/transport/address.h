/* Addresses and secrets as plain bytes, the same in memory and on the wire (little-endian). */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum transport_kind {
    TRANSPORT_SHM,
    TRANSPORT_VERBS,
    TRANSPORT_TCP,
    TRANSPORT_COUNT
} transport_kind;

extern const char *const transport_names[TRANSPORT_COUNT];

typedef struct ip_address {
    uint8_t version; /* 4 or 6; 0: none */
    uint8_t prefix_bits;
    uint8_t bytes[16];
} ip_address;

/* An interface or an RDMA port, with one of its addresses. */
typedef struct nic {
    char name[32];      /* "eth0", "mlx5_0" */
    uint8_t transport;  /* TRANSPORT_TCP or TRANSPORT_VERBS */
    uint8_t port;       /* of an RDMA device */
    ip_address address; /* for RoCE, that of its GID; for InfiniBand, the GID itself */
} nic;

#define NICS_MAX 16

/* Plain bytes, the same on the wire. */
typedef struct nic_list {
    uint32_t count;
    nic nics[NICS_MAX];
} nic_list;

/* Derived from the user's secret by SHA-256. */
typedef struct secret_key {
    uint8_t bytes[32];
} secret_key;

/* Names one switchboard. The nonce is random: it names the board's local socket, and a dialler
 * proves by it that it has reached the board that it meant. */
typedef struct board_address {
    uint8_t nonce[16];
    uint16_t port;
} board_address;

typedef union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} socket_address;

/* Version 0 unless it is IPv4 or IPv6. An IPv4-mapped address gives IPv4. It may be NULL. */
ip_address address_from_socket(const struct sockaddr *socket);
/* Returns the length that bind and connect want. */
socklen_t address_to_socket(const ip_address *address, uint16_t port, socket_address *socket);
ip_address address_loopback(int version);

/* Whatever their prefixes. */
bool address_equals(const ip_address *a, const ip_address *b);
/* Does each lie in the other's subnet? */
bool address_shares_subnet(const ip_address *a, const ip_address *b);
bool address_is_loopback(const ip_address *address);
bool address_is_link_local(const ip_address *address);

typedef struct address_text {
    char text[INET6_ADDRSTRLEN];
} address_text;

/* "10.0.0.1", "fd00::1" */
address_text address_describe(const ip_address *address);
