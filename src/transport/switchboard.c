#include "transport/switchboard.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "transport/dial.h"
#include "transport/interfaces.h"
#include "transport/listener.h"
#include "transport/sockets.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/refusal.h"

struct switchboard {
    secret_key key;
    board_address address;
    listener *door;
    int beacon;
    unsigned unserved; /* bits 1 << call_purpose */
    struct {
        call_accepted_fn fn;
        void *arg;
    } servers[CALL_PURPOSES];
    interface_table interfaces; /* read again only for an address that it lacks */
};

/* Otherwise the routing table could send the answers down another rail, and with that rail's loss
 * take this one too. */
static void bind_to_dialled_interface(switchboard *board, int fd)
{
    socket_address own = {0};
    socklen_t length = sizeof own;
    if (getsockname(fd, &own.any, &length) != 0)
        return;
    ip_address address = address_from_socket(&own.any);
    if (!address.version || address_is_loopback(&address))
        return;

    const interface_address *entry = interfaces_find(&board->interfaces, &address);
    if (!entry && interfaces_read(&board->interfaces))
        entry = interfaces_find(&board->interfaces, &address);
    if (entry && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, entry->name,
                            (socklen_t)strlen(entry->name)) != 0) {
        log_line(LOG_DEBUG, "cannot bind a connection to %s: %s", entry->name, strerror(errno));
        /* It was renamed. Reading the table waits for a lock that a NIC's reset holds, so it is not
         * done for a refusal, which before Linux 5.7 meets every connection. */
        if (errno == ENODEV)
            board->interfaces.count = 0;
    }
}

static void on_proved(void *arg, int fd, const call_greeting *greeting)
{
    switchboard *board = arg;
    if (greeting->purpose >= CALL_PURPOSES || !board->servers[greeting->purpose].fn) {
        fd_close(&fd);
        return;
    }
    bind_to_dialled_interface(board, fd);
    board->servers[greeting->purpose].fn(board->servers[greeting->purpose].arg, fd, greeting);
}

static belay_status open_sockets(switchboard *board, int first_port, int last_port,
                                 int sockets[LISTENER_SOCKETS])
{
    if (!digest_random(board->address.nonce, sizeof board->address.nonce))
        return refuse_errno("get random bytes");
    sockets[0] = socket_listen_tcp(first_port, last_port, &board->address.port);
    if (sockets[0] < 0 && first_port)
        return refuse(BELAY_ERR_SYSTEM, "cannot listen on any of the ports %d-%d: %s", first_port,
                      last_port, strerror(errno));
    if (sockets[0] < 0)
        return refuse_errno("listen on a TCP port");
    sockets[1] = socket_listen_local(board->address.nonce);
    if (sockets[1] >= 0)
        board->beacon = socket_open_beacon(board->address.nonce);
    return board->beacon < 0 ? refuse_errno("open a local socket") : BELAY_OK;
}

belay_status switchboard_open(const secret_key *key, int first_port, int last_port,
                              switchboard **opened)
{
    switchboard *board = calloc(1, sizeof *board);
    if (!board)
        return refuse(BELAY_ERR_SYSTEM, "out of memory for a listener");
    board->key = *key;
    board->beacon = -1;
    board->unserved = (1U << CALL_PURPOSES) - 1;

    int sockets[LISTENER_SOCKETS] = {-1, -1};
    belay_status status = open_sockets(board, first_port, last_port, sockets);
    if (status == BELAY_OK)
        board->door = listener_new(key, board->address.nonce, sockets, on_proved, board);
    if (!board->door) {
        fd_close(&sockets[0]);
        fd_close(&sockets[1]);
        switchboard_close(board);
        return status != BELAY_OK ? status
                                  : refuse(BELAY_ERR_SYSTEM, "out of memory for a listener");
    }
    listener_hold(board->door, board->unserved);
    *opened = board;
    return BELAY_OK;
}

void switchboard_close(switchboard *board)
{
    if (!board)
        return;
    listener_free(board->door);
    fd_close(&board->beacon);
    free(board);
}

const board_address *switchboard_address(const switchboard *board)
{
    return &board->address;
}

void switchboard_serve(switchboard *board, call_purpose purpose, call_accepted_fn fn, void *arg)
{
    board->servers[purpose].fn = fn;
    board->servers[purpose].arg = arg;
    board->unserved &= ~(1U << purpose);
    listener_hold(board->door, board->unserved);
}

switchboard_call *switchboard_dial(switchboard *board, const call_route *route,
                                   const call_greeting *greeting, nanos timeout, call_dialled_fn fn,
                                   void *arg)
{
    return dial_start(&board->key, route, greeting, timeout, fn, arg);
}
