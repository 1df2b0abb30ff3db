#include "transport/verbs_queue.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "transport/verbs_gid.h"
#include "util/fd.h"
#include "util/refusal.h"

static belay_status refuse_because(int error, const char *reason)
{
    refuse(BELAY_ERR_SYSTEM, "%s", reason);
    errno = error;
    return BELAY_ERR_SYSTEM;
}

/* For the calls that return an errno, or NULL with errno set. */
static belay_status refuse_call(int error, const char *action)
{
    refuse(BELAY_ERR_SYSTEM, "cannot %s: %s", action, strerror(error));
    errno = error;
    return BELAY_ERR_SYSTEM;
}

/* The LID, the MTU and the GID's index may all have changed since the last connection. */
static belay_status read_address(verbs_queue *queue, const rdma_port *port)
{
    struct ibv_port_attr attributes;
    int error = verbs_query_port(port->context, port->nic.port, &attributes);
    if (error)
        return refuse_call(error, "query the port");
    if (attributes.state != IBV_PORT_ACTIVE)
        return refuse_because(ENETDOWN, "the port is down");

    gid_table table;
    gid_table_read(port->context, port->nic.port, attributes.gid_tbl_len, &table);
    const struct ibv_gid_entry *gid = attributes.link_layer == IBV_LINK_LAYER_ETHERNET
                                          ? gid_find(&table, &port->nic.address)
                                          : gid_choose(&table);
    if (!gid)
        return refuse_because(EADDRNOTAVAIL, "the port has no GID for its address");

    queue->port = port->nic.port;
    queue->gid_index = (uint8_t)gid->gid_index;
    queue->own.lid = attributes.lid;
    queue->own.mtu = (uint8_t)attributes.active_mtu;
    queue->own.gid_type = (uint8_t)gid->gid_type;
    queue->own.needs_global_route = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
    memcpy(queue->own.gid, gid->gid.raw, sizeof queue->own.gid);
    return BELAY_OK;
}

static belay_status register_memory(verbs_queue *queue, rdma_port *port, const wire_memory *memory)
{
    queue->memory = port_register(port, memory);
    if (!queue->memory)
        return refuse_call(errno, "register memory (see ulimit -l)");

    void *rings = mmap(NULL, sizeof(header_rings), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (rings == MAP_FAILED)
        return refuse_call(errno, "map the headers");
    queue->rings = rings;
    queue->rings_region = port_register_pages(port, rings, sizeof(header_rings),
                                              IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!queue->rings_region)
        return refuse_call(errno, "register memory (see ulimit -l)");

    queue->own.landing = (remote_area){(uintptr_t)memory->landing, (uint32_t)memory->bytes,
                                       queue->memory->landing->rkey};
    queue->own.headers = (remote_area){(uintptr_t)queue->rings->incoming,
                                       sizeof queue->rings->incoming, queue->rings_region->rkey};
    return BELAY_OK;
}

static belay_status create_queues(verbs_queue *queue, const rdma_port *port)
{
    queue->channel = ibv.create_comp_channel(port->context);
    if (!queue->channel || fcntl(fd_adopt(queue->channel->fd), F_SETFL, O_NONBLOCK) != 0)
        return refuse_call(errno, "create a completion channel");
    /* An error completes every request, also those that asked for no completion. */
    queue->completions =
        ibv.create_cq(port->context, SEND_DEPTH + RECEIVE_DEPTH, NULL, queue->channel, 0);
    if (!queue->completions)
        return refuse_call(errno, "create a completion queue");

    struct ibv_qp_init_attr wanted = {
        .send_cq = queue->completions,
        .recv_cq = queue->completions,
        .qp_type = IBV_QPT_RC,
        .cap = {.max_send_wr = SEND_DEPTH,
                .max_recv_wr = RECEIVE_DEPTH,
                .max_send_sge = 1,
                .max_recv_sge = 1},
    };
    /* A device tells how much it can inline only by refusing. */
    struct ibv_qp_init_attr inlining = wanted;
    inlining.cap.max_inline_data = FRAME_HEADER_BYTES;
    queue->pair = ibv.create_qp(port->domain, &inlining);
    queue->inlines_headers = queue->pair != NULL;
    if (!queue->pair)
        queue->pair = ibv.create_qp(port->domain, &wanted);
    return queue->pair ? BELAY_OK : refuse_call(errno, "create a queue pair");
}

static belay_status prepare_to_receive(verbs_queue *queue)
{
    struct ibv_qp_attr initial = {.qp_state = IBV_QPS_INIT,
                                  .port_num = queue->port,
                                  .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
    int error = ibv.modify_qp(queue->pair, &initial,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    for (int i = 0; i < RECEIVE_DEPTH && !error; i++)
        error = queue_post_receive(queue);
    if (error)
        return refuse_call(error, "initialise the queue pair");

    /* Numbers are reused, and packets meant for an earlier queue pair must not fit this one. */
    uint32_t random = 0;
    if (getrandom(&random, sizeof random, 0) < 0)
        return refuse_call(errno, "choose a sequence number");
    queue->own.first_sequence = random & 0xffffff;
    queue->own.number = queue->pair->qp_num;
    return BELAY_OK;
}

belay_status queue_create(verbs_queue *queue, rdma_port *port, const wire_memory *memory)
{
    belay_status status = read_address(queue, port);
    if (status == BELAY_OK)
        status = register_memory(queue, port, memory);
    if (status == BELAY_OK)
        status = create_queues(queue, port);
    return status == BELAY_OK ? prepare_to_receive(queue) : status;
}

belay_status queue_connect(verbs_queue *queue, nanos rail_timeout)
{
    const char *obstacle = path_obstacle(&queue->own, &queue->peer);
    if (obstacle)
        return refuse_because(EPROTO, obstacle);

    struct ibv_qp_attr path =
        path_to_peer(&queue->own, &queue->peer, queue->port, queue->gid_index);
    int error = ibv.modify_qp(queue->pair, &path,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (error)
        return refuse_call(error, "find a path to the peer");

    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS,
                                  .sq_psn = queue->own.first_sequence,
                                  .timeout = path_ack_timeout(rail_timeout),
                                  .retry_cnt = RETRIES,
                                  .rnr_retry = RETRIES,
                                  .max_rd_atomic = 1};
    error = ibv.modify_qp(queue->pair, &sending,
                          IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                              IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    return error ? refuse_call(error, "start the queue pair") : BELAY_OK;
}

int queue_post_receive(verbs_queue *queue)
{
    /* A write with immediate data takes a receive, but none of its memory. */
    struct ibv_recv_wr request = {0};
    struct ibv_recv_wr *refused = NULL;
    return ibv_post_recv(queue->pair, &request, &refused);
}

void queue_stop(verbs_queue *queue)
{
    struct ibv_qp_attr failed = {.qp_state = IBV_QPS_ERR};
    if (!queue->pair || ibv.modify_qp(queue->pair, &failed, IBV_QP_STATE) == 0)
        return;
    ibv.destroy_qp(queue->pair);
    queue->pair = NULL;
}

void queue_destroy(verbs_queue *queue)
{
    if (queue->pair)
        ibv.destroy_qp(queue->pair);
    if (queue->completions)
        ibv.destroy_cq(queue->completions);
    if (queue->channel) {
        fd_disown(queue->channel->fd);
        ibv.destroy_comp_channel(queue->channel);
    }
    if (queue->rings_region)
        ibv.dereg_mr(queue->rings_region);
    if (queue->rings)
        munmap(queue->rings, sizeof(header_rings));
}
