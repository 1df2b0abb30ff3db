#include "transport/verbs_path.h"

#include <string.h>

#include "util/list.h"
#include "util/refusal.h"

/* An allowance for one wire's headers and queues, which the driver also locks. */
#define WIRE_LOCKED_BYTES ((size_t)128 * 1024)

const char *path_obstacle(const queue_card *own, const queue_card *peer)
{
    if ((own->gid_type == IBV_GID_TYPE_IB) != (peer->gid_type == IBV_GID_TYPE_IB))
        return "one end is InfiniBand and the other RoCE";
    if (own->gid_type != peer->gid_type)
        return "one end has only RoCE v1 and the other uses v2";
    if (peer->mtu < IBV_MTU_256 || peer->mtu > IBV_MTU_4096)
        return "the peer's MTU is not valid";
    if (peer->landing.bytes != own->landing.bytes || peer->headers.bytes != own->headers.bytes)
        return "the peer's buffers have another size";
    return NULL;
}

/* Within one InfiniBand subnet the LID is enough. RoCE has none. */
static bool needs_global_route(const queue_card *own, const queue_card *peer)
{
    return own->gid_type != IBV_GID_TYPE_IB || own->needs_global_route ||
           peer->needs_global_route || memcmp(own->gid, peer->gid, 8) != 0;
}

struct ibv_qp_attr path_to_peer(const queue_card *own, const queue_card *peer, uint8_t port,
                                uint8_t gid_index)
{
    struct ibv_qp_attr path = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = (enum ibv_mtu)(own->mtu < peer->mtu ? own->mtu : peer->mtu),
        .dest_qp_num = peer->number,
        .rq_psn = peer->first_sequence,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12, /* 0.64 ms; credits keep it from being needed */
        .ah_attr = {.dlid = peer->lid, .port_num = port},
    };
    if (needs_global_route(own, peer)) {
        path.ah_attr.is_global = 1;
        path.ah_attr.grh.sgid_index = gid_index;
        path.ah_attr.grh.hop_limit = 64;
        memcpy(path.ah_attr.grh.dgid.raw, peer->gid, sizeof peer->gid);
    }
    return path;
}

uint8_t path_ack_timeout(nanos rail_timeout)
{
    /* One wait is 4.096 us times 2 to the exponent: from 1 ms to 4 s. */
    uint8_t exponent = 8;
    while (exponent < 20 && ((nanos)4096 << (exponent + 1)) * (RETRIES + 1) <= rail_timeout)
        exponent++;
    return exponent;
}

bool completion_is_faulty(enum ibv_wc_status status)
{
    /* Two more look like bugs, yet a new queue pair cures them. Soft-RoCE gives
     * IBV_WC_LOC_QP_OP_ERR when its own NIC goes down, and IBV_WC_REM_INV_REQ_ERR now and then on a
     * congested path. */
    return status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_PROT_ERR ||
           status == IBV_WC_LOC_ACCESS_ERR || status == IBV_WC_REM_ACCESS_ERR;
}

belay_status device_check_limits(const char *name, const struct ibv_device_attr *device,
                                 const struct ibv_port_attr *port, const device_needs *needs)
{
    /* A wire's successor may open before it is destroyed. */
    uint64_t wires = 2 * (uint64_t)needs->links;
    const struct {
        const char *name;
        uint64_t offered;
        uint64_t needed;
    } limits[] = {
        {"max_qp", (uint64_t)device->max_qp, wires},
        {"max_cq", (uint64_t)device->max_cq, wires},
        {"max_mr", (uint64_t)device->max_mr, 2 * wires},
        {"max_qp_wr", (uint64_t)device->max_qp_wr, (uint64_t)SEND_DEPTH},
        {"max_cqe", (uint64_t)device->max_cqe, SEND_DEPTH + RECEIVE_DEPTH},
        {"max_mr_size", device->max_mr_size, needs->area_bytes},
        {"max_msg_sz", port->max_msg_sz, needs->payload_max},
    };
    for (size_t i = 0; i < count_of(limits); i++)
        if (limits[i].offered < limits[i].needed)
            return refuse(BELAY_ERR_UNSUPPORTED, "%s has a %s of %llu, and %llu is needed", name,
                          limits[i].name, (unsigned long long)limits[i].offered,
                          (unsigned long long)limits[i].needed);
    return BELAY_OK;
}

size_t device_locked_bytes(const device_needs *needs)
{
    return (size_t)needs->links * (2 * needs->area_bytes + WIRE_LOCKED_BYTES);
}
