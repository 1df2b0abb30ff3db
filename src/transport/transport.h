/* A wire is one connection of one rail: it carries frames, in order, until it breaks. TCP and verbs
 * sit behind this table. Acknowledgements, replay, timeouts and redialling are the link's business.
 *
 * A frame is a header and a payload that may be empty. The sender says where in the receiver's
 * landing area the payload goes, so it is an RDMA write, or a read straight into place.
 *
 * A wire never calls back. It watches its descriptors through the engine, or calls engine_wake from
 * a worker, so that a pass comes whenever `send`, `receive` or `is_closed` has a new answer; every
 * pass asks again. Calls are made with the engine lock held, or after the engine has stopped, and
 * none blocks. */
#pragma once

#include <stddef.h>

#include "progress/engine.h"
#include "transport/address.h"

#define FRAME_HEADER_BYTES 128

typedef struct frame_header {
    uint32_t offset; /* of the payload, in the receiver's landing area; a multiple of 64 */
    uint32_t bytes;
    uint8_t opaque[FRAME_HEADER_BYTES - 8];
} frame_header;

typedef struct transport transport;
typedef struct verbs_devices verbs_devices;

/* The start of each transport's own structure. */
typedef struct wire {
    const transport *transport;
    /* Set before `receive` gives WIRE_BROKEN or WIRE_FAULTY. */
    int error;       /* an errno */
    char reason[96]; /* "connection reset by peer", "transport retry counter exceeded" */
    uint32_t epoch;  /* this and the node are the link's own */
    list_node node;
} wire;

/* One link's memory. It is the same for all its wires, which it outlives, and as large at both
 * ends. `source` and `landing` are page-aligned, and `landing` follows `source` directly. */
typedef struct wire_memory {
    const char *source; /* every payload that is sent over verbs lies in here */
    char *landing;
    size_t bytes; /* of each */
    /* More room for payloads that come over TCP, at the offsets from `bytes` on. May be empty. */
    char *annex;
    size_t annex_bytes;
} wire_memory;

/* NULL unless the payload lies wholly in the landing area or in the annex. */
static inline char *wire_landing_place(const wire_memory *memory, uint64_t offset, uint64_t bytes)
{
    if (offset + bytes <= memory->bytes)
        return memory->landing + offset;
    if (offset >= memory->bytes && offset - memory->bytes + bytes <= memory->annex_bytes)
        return memory->annex + (offset - memory->bytes);
    return NULL;
}

typedef struct wire_plan {
    engine *engine;
    wire_memory memory;
    nanos rail_timeout;
    verbs_devices *devices; /* for verbs */
    int nic;                /* for verbs: this end's, as an index into the rank's card */
} wire_plan;

typedef enum wire_result {
    WIRE_IDLE,
    WIRE_FRAME,
    WIRE_BROKEN, /* the path or the peer failed, or set-up did: another wire may work */
    WIRE_FAULTY  /* a length or access error, which no other wire would cure. It fails the
                    communicator: BELAY_ERR_SYSTEM if `error` is ENOMEM, else BELAY_ERR_INTERNAL */
} wire_result;

/* What the layer below knows of the path. It tells a slow rail or a stopped peer from a cut. */
typedef struct wire_pulse {
    uint64_t progress; /* grows when payload arrives, or the peer's kernel or NIC confirms bytes */
    bool is_stuck;     /* it is retransmitting in vain. A transport that gives up by itself may
                          leave this false */
    bool is_drained;   /* every frame that it took is with the peer's kernel or NIC */
} wire_pulse;

struct transport {
    /* Takes fd, also on failure: a switchboard connection whose other end is being opened too. TCP
     * carries its frames on it. Verbs swaps queue-pair details over it and then closes it, since it
     * may run over another rail. NULL, with errno set, on failure. */
    wire *(*open)(const wire_plan *plan, int fd);
    /* Takes the whole frame, or gives false: it is still being set up, is full, or has broken. The
     * header is copied. The payload stays unchanged until the peer has received the frame, or has
     * closed its end. Frames without a payload need no credit from the link, so the transport does
     * its own flow control for headers; 32 in flight are plenty. */
    bool (*send)(wire *wire, const frame_header *header, const void *payload);
    /* The next frame, with its payload in place. Called on every pass until it gives something
     * other than WIRE_FRAME, so it is cheap when idle. Frames that arrived come before an error. */
    wire_result (*receive)(wire *wire, frame_header *header);
    /* The loop is about to sleep: ask for a completion event. False if there is work already. May
     * be NULL. */
    bool (*rest)(wire *wire);
    /* Asked only of a rail that is late with an answer, or is being flushed. */
    wire_pulse (*pulse)(wire *wire);

    /* At any stage, once. Only the two below follow it. */
    void (*close)(wire *wire);
    /* True once nothing can land through this wire any more. The peer replays only after that, so
     * failover waits for it: move the queue pair to the error state first, and destroy it later. */
    bool (*is_closed)(wire *wire);
    /* After is_closed. Whatever may block is left to a worker. */
    void (*free)(wire *wire);
};

extern const transport tcp_transport;
extern const transport verbs_transport;

/* ---- More connections for a TCP wire: see tcp_strand.h ---- */

#define TCP_STRANDS_MAX 8
/* The link has no more frames with a payload on their way, on one wire. */
#define TCP_PAYLOADS_MAX 32

/* Is it a TCP wire that has carried enough large payloads? */
bool tcp_wants_strands(wire *base);
/* Takes fd, a connection along the same path, which the peer gives the same number. If either end
 * cannot use it, the wire goes on without. */
void tcp_add_strand(wire *base, int number, int fd);

/* ---- The RDMA devices of one communicator ---- */

struct nic_list;

/* On a worker. Opens the devices of the TRANSPORT_VERBS entries, and takes out of `nics` those that
 * cannot be used. Each of up to `links` links will register `link_bytes` (source and landing) with
 * each device, in payloads of at most `payload_max`. *opened is NULL if no device is left: then the
 * status and refusal_reason() say why, or it is BELAY_OK if there was none to begin with. */
belay_status verbs_open(struct nic_list *nics, int links, size_t link_bytes, size_t payload_max,
                        verbs_devices **opened);
/* On a worker, after every wire has been freed. Waits for their workers; the links' memory is
 * unmapped only afterwards. */
void verbs_close(verbs_devices *devices);

/* On the control loop: see links_rdma_event_fd and links_next_rdma_event. */
int verbs_event_fd(const verbs_devices *devices);
bool verbs_next_event(verbs_devices *devices, int *nic, bool *is_up);
