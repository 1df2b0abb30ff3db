/* What calls and tokens give. Include <belay.h>. It includes nothing, so that NVRTC can read it. */
#ifndef BELAY_STATUS_H
#define BELAY_STATUS_H

typedef enum belay_status {
    BELAY_OK = 0,
    BELAY_IN_PROGRESS = 1,

    /* -1 to -15: refused. Nothing was posted and the communicator is unharmed. */
    BELAY_ERR_AGAIN = -1, /* too much in flight; post again once a token has ended */
    BELAY_ERR_INVALID = -2,
    BELAY_ERR_UNSUPPORTED = -3,
    BELAY_ERR_NO_MEMORY = -4,
    BELAY_ERR_STALE = -5, /* not a token, or the communicator is destroyed */

    /* -16 and below: failed. Pending tokens and later posts all give the first cause. */
    BELAY_ERR_TIMEOUT = -16,
    BELAY_ERR_PEER_DEAD = -17,   /* the process died, or left while it was still needed */
    BELAY_ERR_PEER_SILENT = -18, /* hung or cut off for peer_timeout */
    BELAY_ERR_LINK = -19,        /* no rail is left to a peer that is known to be alive */
    BELAY_ERR_MISMATCH = -20,    /* ranks disagree on an operation, or on who is who */
    BELAY_ERR_DEVICE = -21,      /* CUDA reported an error */
    BELAY_ERR_SYSTEM = -22,      /* out of memory, descriptors or the like */
    BELAY_ERR_ABORTED = -23,     /* by this rank or another */
    BELAY_ERR_EXCLUDED = -24,    /* the others went on without this rank */
    BELAY_ERR_NO_QUORUM = -25,   /* too few ranks can be reached to go on */
    BELAY_ERR_INTERNAL = -26,

    BELAY_STATUS_MAX_ENUM = 0x7fffffff
} belay_status;

#endif
