/* What the RDMA transport decides, on tables that Soft-RoCE cannot give: InfiniBand, RoCE v1 and
 * small devices. */
#include "harness/check.h"

#if BELAY_HAS_VERBS
#include <arpa/inet.h>
#include <string.h>

#include "transport/verbs_gid.h"
#include "transport/verbs_path.h"
#include "util/refusal.h"

static void add_gid(gid_table *table, const char *text, enum ibv_gid_type type)
{
    struct ibv_gid_entry *entry = &table->entries[table->count];
    *entry = (struct ibv_gid_entry){.gid_index = (uint32_t)table->count++, .gid_type = type};
    expect(inet_pton(AF_INET6, text, entry->gid.raw) == 1);
}

static int index_of(const struct ibv_gid_entry *entry)
{
    return entry ? (int)entry->gid_index : -1;
}

TEST(a_gid_is_chosen_by_type_and_address_not_by_place)
{
    gid_table table = {0};
    add_gid(&table, "::", IBV_GID_TYPE_ROCE_V2);
    add_gid(&table, "fe80::", IBV_GID_TYPE_ROCE_V2);
    expect_equal(index_of(gid_choose(&table)), -1);

    static const struct {
        const char *text;
        enum ibv_gid_type type;
    } ever_better[] = {
        {"fe80::1", IBV_GID_TYPE_ROCE_V1},         {"::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V1},
        {"fe80::1", IBV_GID_TYPE_ROCE_V2},         {"fd00::1", IBV_GID_TYPE_ROCE_V2},
        {"::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V2},
    };
    for (int i = 0; i < 5; i++) {
        add_gid(&table, ever_better[i].text, ever_better[i].type);
        expect_equal(index_of(gid_choose(&table)), table.count - 1);
    }

    add_gid(&table, "::ffff:169.254.0.1", IBV_GID_TYPE_ROCE_V2);
    add_gid(&table, "::ffff:10.0.0.2", IBV_GID_TYPE_ROCE_V2);
    expect_equal(index_of(gid_choose(&table)), 6);
}

TEST(an_address_is_found_wherever_its_gid_has_moved)
{
    const ip_address address = {.version = 4, .prefix_bits = 24, .bytes = {10, 0, 0, 1}};
    gid_table table = {0};
    add_gid(&table, "::ffff:10.9.0.1", IBV_GID_TYPE_ROCE_V2);
    add_gid(&table, "a00:1::1", IBV_GID_TYPE_ROCE_V2);
    expect_equal(index_of(gid_find(&table, &address)), -1);

    add_gid(&table, "::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V1);
    add_gid(&table, "::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V2);
    expect_equal(index_of(gid_find(&table, &address)), 3);
}

TEST(an_infiniband_port_is_known_by_its_first_gid)
{
    gid_table table = {0};
    add_gid(&table, "fe80::2:c903:1:1", IBV_GID_TYPE_IB);
    add_gid(&table, "fe80::2:c903:1:2", IBV_GID_TYPE_IB);
    add_gid(&table, "fe80::", IBV_GID_TYPE_IB);
    expect_equal(index_of(gid_choose(&table)), 0);

    ip_address address = gid_address(&table.entries[0]);
    expect_equal(address.version, 6);
    expect_equal(address.prefix_bits, 64);
    expect(memcmp(address.bytes, table.entries[0].gid.raw, 16) == 0);
}

static queue_card card_of(const char *gid, enum ibv_gid_type type, uint16_t lid)
{
    queue_card card = {.gid_type = type, .lid = lid, .mtu = IBV_MTU_4096, .number = 100U + lid};
    expect(inet_pton(AF_INET6, gid, card.gid) == 1);
    return card;
}

TEST(infiniband_goes_by_lid_unless_a_port_or_a_router_needs_the_gid)
{
    queue_card own = card_of("fe80::1", IBV_GID_TYPE_IB, 7);
    queue_card peer = card_of("fe80::2", IBV_GID_TYPE_IB, 9);
    struct ibv_qp_attr path = path_to_peer(&own, &peer, 2, 0);
    expect(!path.ah_attr.is_global);
    expect_equal(path.ah_attr.dlid, 9);
    expect_equal(path.ah_attr.port_num, 2);
    expect_equal(path.dest_qp_num, 109);

    peer.needs_global_route = 1;
    expect(path_to_peer(&own, &peer, 1, 0).ah_attr.is_global);
    expect(path_to_peer(&peer, &own, 1, 0).ah_attr.is_global);
    peer = card_of("fec0::2", IBV_GID_TYPE_IB, 9);
    expect(path_to_peer(&own, &peer, 1, 0).ah_attr.is_global);
}

TEST(roce_goes_by_gid_at_the_smaller_mtu)
{
    queue_card own = card_of("::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V2, 0);
    queue_card peer = card_of("::ffff:10.0.0.2", IBV_GID_TYPE_ROCE_V2, 0);
    peer.mtu = IBV_MTU_1024;
    expect(!path_obstacle(&own, &peer));

    struct ibv_qp_attr path = path_to_peer(&own, &peer, 1, 3);
    expect(path.ah_attr.is_global && path.ah_attr.grh.hop_limit > 1);
    expect_equal(path.ah_attr.grh.sgid_index, 3);
    expect(memcmp(path.ah_attr.grh.dgid.raw, peer.gid, 16) == 0);
    expect_equal(path.path_mtu, IBV_MTU_1024);
    expect_equal(path_to_peer(&peer, &own, 1, 3).path_mtu, IBV_MTU_1024);
}

TEST(ends_that_cannot_meet_say_why)
{
    const queue_card own = card_of("::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V2, 0);
    queue_card peer = card_of("fe80::2", IBV_GID_TYPE_IB, 9);
    expect_contains(path_obstacle(&own, &peer), "InfiniBand");
    peer = card_of("::ffff:10.0.0.2", IBV_GID_TYPE_ROCE_V1, 0);
    expect_contains(path_obstacle(&own, &peer), "RoCE v1");
    peer = own;
    peer.mtu = 0;
    expect_contains(path_obstacle(&own, &peer), "MTU");
    peer = own;
    peer.landing.bytes = 4096;
    expect_contains(path_obstacle(&own, &peer), "size");
}

TEST(the_retries_fit_the_rail_timeout)
{
    expect_equal(path_ack_timeout(500 * MILLISECOND), 14);
    for (nanos timeout = 10 * MILLISECOND; timeout < 30 * SECOND; timeout += timeout / 3) {
        nanos total = ((nanos)4096 << path_ack_timeout(timeout)) * (RETRIES + 1);
        expect(total <= timeout && 2 * total > timeout);
    }
    /* An exponent of 0 would mean for ever. */
    expect_equal(path_ack_timeout(0), 8);
    expect_equal(path_ack_timeout(NANOS_NEVER), 20);
}

TEST(length_and_access_errors_are_not_link_faults)
{
    expect(completion_is_faulty(IBV_WC_LOC_LEN_ERR));
    expect(completion_is_faulty(IBV_WC_LOC_PROT_ERR));
    expect(completion_is_faulty(IBV_WC_REM_ACCESS_ERR));
    expect(!completion_is_faulty(IBV_WC_RETRY_EXC_ERR));
    expect(!completion_is_faulty(IBV_WC_WR_FLUSH_ERR));
    expect(!completion_is_faulty(IBV_WC_LOC_QP_OP_ERR));
    expect(!completion_is_faulty(IBV_WC_REM_INV_REQ_ERR));
}

TEST(a_device_that_is_too_small_is_refused_by_its_limit)
{
    const device_needs needs = {.links = 7, .area_bytes = 1 << 22, .payload_max = 1 << 18};
    struct ibv_device_attr device = {.max_qp = 14,
                                     .max_cq = 14,
                                     .max_mr = 28,
                                     .max_qp_wr = SEND_DEPTH,
                                     .max_cqe = 256,
                                     .max_mr_size = 1 << 22};
    struct ibv_port_attr port = {.max_msg_sz = 1 << 18};
    expect_equal(device_check_limits("mlx5_0", &device, &port, &needs), BELAY_OK);

    port.max_msg_sz = 65536;
    expect_equal(device_check_limits("mlx5_0", &device, &port, &needs), BELAY_ERR_UNSUPPORTED);
    expect_contains(refusal_reason(), "mlx5_0 has a max_msg_sz of 65536, and 262144 is needed");
    device.max_qp = 13;
    expect_equal(device_check_limits("mlx5_0", &device, &port, &needs), BELAY_ERR_UNSUPPORTED);
    expect_contains(refusal_reason(), "max_qp of 13");
}

#else

TEST(verbs_is_built)
{
    skip("built without libibverbs' headers");
}

#endif
