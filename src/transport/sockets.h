/* The system calls behind listening and dialling. Descriptors are nonblocking and registered with
 * util/fd.h; a negative one comes with errno. Any thread. */
#pragma once

#include "transport/handshake.h"

/* On every IPv4 and IPv6 address, at the first free port of the range; at any if both are 0. */
int socket_listen_tcp(int first_port, int last_port, uint16_t *port);
/* On the abstract local socket that the nonce names. */
int socket_listen_local(const uint8_t nonce[NONCE_BYTES]);
int socket_accept(int listening);
/* The connection may still be under way. */
int socket_connect(const call_route *route);

/* A beacon is an abstract datagram socket that takes no data. Whoever can reach it shares its
 * owner's network stack, and finds that out without waking the owner. */
int socket_open_beacon(const uint8_t nonce[NONCE_BYTES]);
/* 1, 0, or -1 with errno. */
int socket_reaches_beacon(const uint8_t nonce[NONCE_BYTES]);

/* Moves the handshake on as far as the socket allows. 0 when it is done, EAGAIN, or why it failed.
 * After EAGAIN, `has_out` says that the connection is still under way. */
int socket_shake(int fd, handshake *state);
