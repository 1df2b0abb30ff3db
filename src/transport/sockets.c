#include "transport/sockets.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "util/fd.h"

static int open_socket(int family, int type)
{
    return fd_adopt(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

static socklen_t name_local(const char *kind, const uint8_t *nonce, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = 1 + snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "%s-", kind);
    for (int i = 0; i < NONCE_BYTES; i++)
        length += snprintf(address->sun_path + length, 3, "%02x", nonce[i]);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + (size_t)length);
}

static int listen_at(uint16_t port)
{
    ip_address any = {.version = 6};
    int fd = open_socket(AF_INET6, SOCK_STREAM);
    if (fd < 0 && errno == EAFNOSUPPORT) {
        any.version = 4;
        fd = open_socket(AF_INET, SOCK_STREAM);
    }
    if (fd < 0)
        return -1;

    socket_address address;
    socklen_t length = address_to_socket(&any, port, &address);
    /* Accepted connections inherit TCP_NODELAY. */
    if ((any.version == 6 && !set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
        !set_option(fd, SOL_SOCKET, SO_REUSEADDR, port != 0) ||
        !set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) || bind(fd, &address.any, length) != 0 ||
        listen(fd, SOMAXCONN) != 0)
        fd_close(&fd);
    return fd;
}

int socket_listen_tcp(int first_port, int last_port, uint16_t *port)
{
    int fd = listen_at((uint16_t)first_port);
    for (int next = first_port + 1; fd < 0 && errno == EADDRINUSE && next <= last_port; next++)
        fd = listen_at((uint16_t)next);

    socket_address bound = {0};
    socklen_t length = sizeof bound;
    if (fd >= 0 && getsockname(fd, &bound.any, &length) != 0)
        fd_close(&fd);
    if (fd >= 0)
        *port = ntohs(bound.any.sa_family == AF_INET ? bound.v4.sin_port : bound.v6.sin6_port);
    return fd;
}

int socket_listen_local(const uint8_t nonce[NONCE_BYTES])
{
    struct sockaddr_un address;
    socklen_t length = name_local("belay", nonce, &address);
    int fd = open_socket(AF_UNIX, SOCK_STREAM);
    if (fd >= 0 &&
        (bind(fd, (struct sockaddr *)&address, length) != 0 || listen(fd, SOMAXCONN) != 0))
        fd_close(&fd);
    return fd;
}

int socket_accept(int listening)
{
    return fd_adopt(accept4(listening, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

static int connect_local(const char *kind, int type, const uint8_t *nonce)
{
    struct sockaddr_un address;
    socklen_t length = name_local(kind, nonce, &address);
    int fd = open_socket(AF_UNIX, type);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, length) != 0)
        fd_close(&fd);
    return fd;
}

static bool bind_source(int fd, const call_route *route)
{
    /* Before Linux 5.7 this takes a privilege; the source address alone must then do. */
    socklen_t name_length = (socklen_t)strnlen(route->interface, sizeof route->interface);
    if (name_length &&
        setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, route->interface, name_length) != 0 &&
        errno != EPERM)
        return false;
    if (!route->from.version)
        return true;

    socket_address address;
    socklen_t length = address_to_socket(&route->from, 0, &address);
    return bind(fd, &address.any, length) == 0;
}

int socket_connect(const call_route *route)
{
    if (!route->to.version)
        return connect_local("belay", SOCK_STREAM, route->board.nonce);

    socket_address address;
    socklen_t length = address_to_socket(&route->to, route->board.port, &address);
    int fd = open_socket(address.any.sa_family, SOCK_STREAM);
    /* SO_REUSEADDR: the port that the kernel picks must not keep a root from listening there. */
    if (fd >= 0 && (!set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) || !bind_source(fd, route) ||
                    !set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
                    (connect(fd, &address.any, length) != 0 && errno != EINPROGRESS)))
        fd_close(&fd);
    return fd;
}

int socket_open_beacon(const uint8_t nonce[NONCE_BYTES])
{
    struct sockaddr_un address;
    socklen_t length = name_local("belay-beacon", nonce, &address);
    int fd = open_socket(AF_UNIX, SOCK_DGRAM);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, length) != 0)
        fd_close(&fd);
    /* If this fails, the kernel still bounds what others can queue there. */
    if (fd >= 0)
        (void)shutdown(fd, SHUT_RD);
    return fd;
}

int socket_reaches_beacon(const uint8_t nonce[NONCE_BYTES])
{
    int fd = connect_local("belay-beacon", SOCK_DGRAM, nonce);
    if (fd < 0)
        return errno == ECONNREFUSED ? 0 : -1;
    fd_close(&fd);
    return 1;
}

static int send_message(int fd, handshake *state)
{
    if (!state->has_out)
        return 0;
    ssize_t sent = send(fd, &state->out, sizeof state->out, MSG_NOSIGNAL);
    if (sent < 0)
        return errno;
    state->has_out = false;
    /* A new socket's buffer is never that small. */
    return sent == (ssize_t)sizeof state->out ? 0 : ENOBUFS;
}

int socket_shake(int fd, handshake *state)
{
    int error = send_message(fd, state);
    while (!error && state->awaited != STEP_DONE) {
        char data[sizeof(handshake_message)];
        ssize_t got = recv(fd, data, handshake_wanted(state), 0);
        if (got <= 0)
            return got < 0 ? errno : ECONNRESET;
        int verdict = handshake_take(state, data, (size_t)got);
        error = send_message(fd, state);
        if (verdict)
            return verdict;
    }
    return error;
}
