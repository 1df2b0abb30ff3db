/* Frames over a queue pair. The payload is written straight into the peer's landing area, and then
 * the header, with immediate data, into the next slot of the peer's ring. A frame has arrived when
 * that second write completes there; the order in which bytes land is never relied on.
 *
 * The immediate data numbers the write, and says how many of the peer's headers have been read,
 * which frees their slots. When there is no frame to carry that, an empty write does. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "transport/verbs_connection.h"
#include "util/fd.h"
#include "util/refusal.h"

/* The immediate data: this flag, 15 bits of the write's number, and the 16-bit count. */
#define HAS_FRAME 0x80000000U
#define NUMBER_BITS 0x7fff0000U
#define COMPLETION_BATCH 16
/* Counts wrap early, so that a mistake in that cannot hide from short runs. */
#define FIRST_COUNT (UINT16_MAX - 100)

typedef struct verbs_wire {
    wire base;
    wire_plan plan;
    verbs_connection *connection;
    verbs_queue *queue; /* NULL until it is connected and watched */
    engine_watch watch;
    bool is_armed;
    wire_result failure; /* WIRE_IDLE while there is none */

    /* Counts, which wrap. Frames: */
    uint16_t sent;
    uint16_t read_by_peer;
    uint16_t arrived;
    uint16_t read;
    uint16_t credited; /* `read`, as the peer was last told */
    /* Writes with immediate data: */
    uint16_t posted;
    uint16_t completed;
    uint16_t received;

    uint64_t progress;
    nanos waiting_since; /* for the next of them to complete */
} verbs_wire;

static verbs_wire *verbs_wire_of(wire *base)
{
    return container_of(base, verbs_wire, base);
}

static uint16_t ahead(uint16_t count, uint16_t earlier)
{
    return (uint16_t)(count - earlier);
}

static uint32_t number_bits(uint16_t number)
{
    return (uint32_t)number << 16 & NUMBER_BITS;
}

/* The first failure is the cause; the rest are its flushed requests. */
static void fail(verbs_wire *w, wire_result kind, int error, const char *reason)
{
    if (w->failure != WIRE_IDLE)
        return;
    w->failure = kind;
    w->base.error = error;
    snprintf(w->base.reason, sizeof w->base.reason, "%s", reason);
    engine_wake(w->plan.engine);
}

/* ---- Completions ---- */

static void take_events(engine_watch *watch, uint32_t events)
{
    (void)events;
    verbs_wire *w = container_of(watch, verbs_wire, watch);
    struct ibv_cq *completions = NULL;
    void *context = NULL;
    if (ibv.get_cq_event(w->queue->channel, &completions, &context) == 0) {
        ibv.ack_cq_events(completions, 1);
        w->is_armed = false;
    } else if (errno != EAGAIN && errno != EINTR) {
        fail(w, WIRE_BROKEN, errno, "the completion channel has failed");
    }
}

static bool is_usable(verbs_wire *w)
{
    connection_outcome outcome;
    if (w->failure == WIRE_IDLE && !w->queue && connection_is_settled(w->connection, &outcome)) {
        if (!outcome.queue)
            fail(w, WIRE_BROKEN, outcome.error, outcome.reason);
        else if (engine_watch_add(w->plan.engine, &w->watch, outcome.queue->channel->fd, EPOLLIN))
            fail(w, WIRE_BROKEN, ENOMEM, refusal_reason());
        else
            w->queue = outcome.queue;
    }
    return w->queue && w->failure == WIRE_IDLE;
}

static void note_arrival(verbs_wire *w, uint32_t immediate)
{
    /* Soft-RoCE has been seen to break the order on a congested path. One completion too many would
     * pass an old header for a new one. */
    if ((immediate & NUMBER_BITS) != number_bits(w->received++)) {
        fail(w, WIRE_BROKEN, EILSEQ, "a write arrived out of sequence");
        return;
    }
    uint16_t read_by_peer = (uint16_t)immediate;
    bool has_frame = (immediate & HAS_FRAME) != 0;
    if (ahead(w->sent, read_by_peer) > ahead(w->sent, w->read_by_peer) ||
        (has_frame && ahead(w->arrived, w->read) == RING_SLOTS)) {
        fail(w, WIRE_FAULTY, EPROTO, "the peer has miscounted its credits");
        return;
    }
    w->read_by_peer = read_by_peer;
    w->arrived += has_frame;

    int error = queue_post_receive(w->queue);
    if (error)
        fail(w, WIRE_BROKEN, error, "cannot post a receive");
}

static void note_completion(verbs_wire *w, const struct ibv_wc *completion)
{
    /* After an error, the opcode is not valid. */
    if (completion->status != IBV_WC_SUCCESS) {
        fail(w, completion_is_faulty(completion->status) ? WIRE_FAULTY : WIRE_BROKEN,
             completion->status == IBV_WC_RETRY_EXC_ERR ? ETIMEDOUT : EIO,
             ibv.wc_status_str(completion->status));
        return;
    }

    w->progress++;
    if (completion->opcode & IBV_WC_RECV) {
        note_arrival(w, ntohl(completion->imm_data));
    } else {
        w->completed++;
        w->waiting_since = clock_now();
    }
}

/* False if there was none. */
static bool take_completions(verbs_wire *w)
{
    struct ibv_wc batch[COMPLETION_BATCH];
    int count = ibv_poll_cq(w->queue->completions, COMPLETION_BATCH, batch);
    if (count < 0)
        fail(w, WIRE_BROKEN, EIO, "cannot poll the completion queue");
    for (int i = 0; i < count && w->failure == WIRE_IDLE; i++)
        note_completion(w, &batch[i]);
    return count != 0;
}

/* ---- Sending ---- */

static bool send_queue_has_room(const verbs_wire *w)
{
    return ahead(w->posted, w->completed) < RING_SLOTS;
}

/* Completes the chain that starts at `first` with `last`, and posts it. */
static bool post(verbs_wire *w, struct ibv_send_wr *first, struct ibv_send_wr *last, uint32_t flags)
{
    const remote_area *ring = &w->queue->peer.headers;
    last->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    last->send_flags |= IBV_SEND_SIGNALED;
    last->imm_data = htonl(flags | number_bits(w->posted) | w->read);
    last->wr.rdma.remote_addr = ring->address + w->sent % RING_SLOTS * sizeof(frame_header);
    last->wr.rdma.rkey = ring->key;

    struct ibv_send_wr *refused = NULL;
    int error = ibv_post_send(w->queue->pair, first, &refused);
    if (error) {
        fail(w, WIRE_BROKEN, error, "cannot post a write");
        return false;
    }
    if (w->posted++ == w->completed)
        w->waiting_since = clock_now();
    w->credited = w->read;
    return true;
}

static bool fits_landing_area(verbs_wire *w, const frame_header *header)
{
    if ((uint64_t)header->offset + header->bytes <= w->plan.memory.bytes)
        return true;
    fail(w, WIRE_FAULTY, EMSGSIZE, "a payload lies outside the landing area");
    return false;
}

static bool send_frame(wire *base, const frame_header *header, const void *payload)
{
    verbs_wire *w = verbs_wire_of(base);
    if (!is_usable(w) || ahead(w->sent, w->read_by_peer) == RING_SLOTS || !send_queue_has_room(w) ||
        !fits_landing_area(w, header))
        return false;

    verbs_queue *queue = w->queue;
    frame_header *copy = &queue->rings->outgoing[w->posted % RING_SLOTS];
    *copy = *header;
    struct ibv_sge header_bytes = {(uintptr_t)copy, sizeof *copy, queue->rings_region->lkey};
    struct ibv_send_wr header_write = {.sg_list = &header_bytes,
                                       .num_sge = 1,
                                       .send_flags = queue->inlines_headers ? IBV_SEND_INLINE : 0};

    struct ibv_sge payload_bytes = {(uintptr_t)payload, header->bytes, queue->memory->source->lkey};
    struct ibv_send_wr payload_write = {
        .next = &header_write,
        .sg_list = &payload_bytes,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .wr.rdma = {queue->peer.landing.address + header->offset, queue->peer.landing.key}};

    if (!post(w, header->bytes ? &payload_write : &header_write, &header_write, HAS_FRAME))
        return false;
    w->sent++;
    return true;
}

static void send_credit_if_due(verbs_wire *w)
{
    struct ibv_send_wr empty = {0};
    if (ahead(w->read, w->credited) >= RING_SLOTS / 2 && send_queue_has_room(w))
        post(w, &empty, &empty, 0);
}

/* ---- The table ---- */

static wire_result receive_frame(wire *base, frame_header *header)
{
    verbs_wire *w = verbs_wire_of(base);
    while (w->arrived == w->read && is_usable(w) && take_completions(w))
        continue;
    if (is_usable(w))
        send_credit_if_due(w);
    if (w->arrived == w->read)
        return w->failure;

    *header = w->queue->rings->incoming[w->read++ % RING_SLOTS];
    if (fits_landing_area(w, header))
        return WIRE_FRAME;
    w->arrived = w->read;
    return w->failure;
}

static bool rest(wire *base)
{
    verbs_wire *w = verbs_wire_of(base);
    if (!is_usable(w))
        return true; /* a worker, or the failure, wakes the engine */

    int error = w->is_armed ? 0 : ibv_req_notify_cq(w->queue->completions, 0);
    if (error)
        fail(w, WIRE_BROKEN, error, "cannot ask for completion events");
    w->is_armed = true;
    /* What completed before the request raises no event. */
    return !take_completions(w) && w->arrived == w->read;
}

static wire_pulse pulse(wire *base)
{
    /* Some NICs wait longer than they were asked to. They acknowledge without their process. */
    verbs_wire *w = verbs_wire_of(base);
    return (wire_pulse){.progress = w->progress,
                        .is_drained = is_usable(w) && w->posted == w->completed,
                        .is_stuck = w->posted != w->completed &&
                                    clock_now() - w->waiting_since >= w->plan.rail_timeout};
}

static wire *open_wire(const wire_plan *plan, int fd)
{
    verbs_wire *w = malloc(sizeof *w);
    if (!w) {
        fd_close(&fd);
        return NULL;
    }
    *w = (verbs_wire){.base.transport = &verbs_transport,
                      .plan = *plan,
                      .watch = {.ready = take_events, .is_doorbell = true, .fd = -1},
                      .failure = WIRE_IDLE,
                      .sent = FIRST_COUNT,
                      .read_by_peer = FIRST_COUNT,
                      .arrived = FIRST_COUNT,
                      .read = FIRST_COUNT,
                      .credited = FIRST_COUNT,
                      .posted = FIRST_COUNT,
                      .completed = FIRST_COUNT,
                      .received = FIRST_COUNT,
                      .connection = connection_open(plan, fd)};
    if (w->connection)
        return &w->base;
    free(w);
    return NULL;
}

static void close_wire(wire *base)
{
    verbs_wire *w = verbs_wire_of(base);
    if (w->queue)
        engine_watch_remove(w->plan.engine, &w->watch);
    connection_close(w->connection);
}

static bool is_closed(wire *base)
{
    return connection_is_closed(verbs_wire_of(base)->connection);
}

static void free_wire(wire *base)
{
    verbs_wire *w = verbs_wire_of(base);
    connection_free(w->connection);
    free(w);
}

const transport verbs_transport = {.open = open_wire,
                                   .send = send_frame,
                                   .receive = receive_frame,
                                   .rest = rest,
                                   .pulse = pulse,
                                   .close = close_wire,
                                   .is_closed = is_closed,
                                   .free = free_wire};
