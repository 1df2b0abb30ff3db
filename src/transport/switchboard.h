/* A rank's door: one TCP port and one local socket per communicator, and the dialling of other
 * ranks' doors. It hands out only connections whose other end has proved the secret.
 *
 * Control loop only; callbacks run there too, never from inside the call that asked for them. */
#pragma once

#include <belay.h>
#include <stdbool.h>

#include "transport/address.h"
#include "util/clock.h"

typedef enum call_purpose {
    CALL_NEIGHBOUR, /* passing descriptors within a host */
    CALL_CONTROL,   /* the watchdog */
    CALL_DATA,      /* links */
    CALL_STATUS,    /* belay status and belay trace */
    CALL_PLEDGE,    /* proof of a rank's end */
    CALL_JOIN,      /* a joiner, at a root */
    CALL_PURPOSES
} call_purpose;

/* What the dialler says, under the HMAC. The board has not checked `rank` against the size. */
typedef struct call_greeting {
    uint32_t purpose;
    int32_t rank;     /* the dialler's */
    uint64_t word[2]; /* the purpose's own: which rail, which epoch */
} call_greeting;

typedef struct call_route {
    board_address board;
    ip_address to;      /* version 0: the board's local socket, which only its host can reach */
    ip_address from;    /* version 0: any */
    char interface[16]; /* bound with SO_BINDTODEVICE unless empty */
} call_route;

typedef struct switchboard switchboard;
typedef struct switchboard_call switchboard_call;

/* The receiver owns fd (see util/fd.h): nonblocking, TCP_NODELAY, nothing read past the handshake.
 * An accepted TCP connection answers through the interface that has the dialled address. */
typedef void (*call_accepted_fn)(void *arg, int fd, const call_greeting *greeting);
/* fd is -1 on failure, and error an errno: ECONNREFUSED, ETIMEDOUT, EACCES for a wrong secret or
 * another board, and so on. */
typedef void (*call_dialled_fn)(void *arg, int fd, int error);

/* It listens on a port from first_port to last_port; on any if both are 0. */
belay_status switchboard_open(const secret_key *key, int first_port, int last_port,
                              switchboard **opened);
/* Every call must have ended or been cancelled. */
void switchboard_close(switchboard *board);
const board_address *switchboard_address(const switchboard *board);

/* Until a purpose is first served, its connections are kept waiting. NULL: they are closed. */
void switchboard_serve(switchboard *board, call_purpose purpose, call_accepted_fn fn, void *arg);
/* One attempt. fn runs once, unless the call is cancelled. NULL if memory is short. */
switchboard_call *switchboard_dial(switchboard *board, const call_route *route,
                                   const call_greeting *greeting, nanos timeout, call_dialled_fn fn,
                                   void *arg);
void switchboard_cancel(switchboard_call *call);
/* In its fn: has it timed out though the peer's kernel took the connection? */
bool switchboard_has_rung(const switchboard_call *call);

/* Connections that any listener of this process has dropped. Any thread. */
uint64_t switchboard_strangers(void);
