/* Addresses and secrets as plain bytes, the same in memory and on the wire (little-endian). */
#pragma once

#include <stdint.h>

typedef enum transport_kind {
    TRANSPORT_SHM,
    TRANSPORT_VERBS,
    TRANSPORT_TCP,
    TRANSPORT_COUNT
} transport_kind;

typedef struct ip_address {
    uint8_t version; /* 4 or 6; 0: none */
    uint8_t prefix_bits;
    uint8_t bytes[16];
} ip_address;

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
