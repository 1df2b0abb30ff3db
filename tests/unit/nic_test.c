/* Which NICs are listed, and which become rails. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/check.h"
#include "link/roster.h"

/* "eth0=10.0.0.1/24 rxe0=10.0.0.1/24": names that begin with rxe or ib are RDMA devices. */
static nic_list parse(const char *text)
{
    nic_list list = {0};
    char copy[1024];
    snprintf(copy, sizeof copy, "%s", text);
    for (char *name = strtok(copy, "="); name; name = strtok(NULL, "=")) {
        const char *address = strtok(NULL, "/");
        const char *bits = strtok(NULL, " ");
        expect(address && bits && list.count < NICS_MAX);
        nic *added = &list.nics[list.count++];
        bool is_rdma = !strncmp(name, "rxe", 3) || !strncmp(name, "ib", 2);
        bool is_v6 = strchr(address, ':');
        snprintf(added->name, sizeof added->name, "%s", name);
        added->transport = is_rdma ? TRANSPORT_VERBS : TRANSPORT_TCP;
        added->address.version = is_v6 ? 6 : 4;
        added->address.prefix_bits = (uint8_t)strtol(bits, NULL, 10);
        expect(inet_pton(is_v6 ? AF_INET6 : AF_INET, address, added->address.bytes) == 1);
    }
    return list;
}

/* Also checks that the two ends agree. */
static const char *pair(const char *lower, const char *higher, bool same_machine)
{
    static char text[512];
    nic_list low = parse(lower);
    nic_list high = parse(higher);
    rail_ends up[RAILS_MAX];
    rail_ends down[RAILS_MAX];
    int count = nics_pair(&low, &high, true, same_machine, up);
    expect_equal(nics_pair(&high, &low, false, same_machine, down), count);

    text[0] = '\0';
    for (int i = 0; i < count; i++) {
        expect(up[i].own == down[i].peer && up[i].peer == down[i].own);
        size_t used = strlen(text);
        snprintf(text + used, sizeof text - used, "%s%s-%s", i ? " " : "", low.nics[up[i].own].name,
                 high.nics[up[i].peer].name);
    }
    return text;
}

static void expect_rails(const char *rails, const char *expected)
{
    if (strcmp(rails, expected) != 0)
        fail("the rails are \"%s\", not \"%s\"", rails, expected);
}

#define LO " lo=127.0.0.1/8"

TEST(subnets_pair_whatever_the_order)
{
    expect_rails(pair("a=10.0.0.1/24 b=10.1.0.1/24" LO, "y=10.1.0.2/24 x=10.0.0.2/24" LO, false),
                 "a-x b-y");
}

TEST(docker0_and_link_local_addresses_are_no_rails)
{
    expect_rails(pair("docker0=172.17.0.1/16 v=169.254.0.1/16 w=fe80::1/64 eth=10.0.0.1/24",
                      "docker0=172.17.0.1/16 v=169.254.0.2/16 w=fe80::2/64 eth=10.9.0.1/24", false),
                 "eth-eth");
}

TEST(a_dead_end_listed_first_does_not_hide_the_good_nic)
{
    /* In a subnet of its own, in the peer's dead end's, and in the good NIC's. */
    expect_rails(pair("dead=10.7.0.1/24 eth=10.0.0.1/24", "eth=10.0.0.2/24", false), "eth-eth");
    expect_contains(pair("dead=10.7.0.1/24 eth=10.0.0.1/24", "eth=10.1.0.2/24", false), "eth-eth");
    expect_contains(
        pair("dead=10.7.0.1/24 eth=10.0.0.1/24", "dead=10.7.0.2/24 eth=10.1.0.2/24", false),
        "eth-eth");
    expect_contains(
        pair("dead=10.0.0.9/24 eth=10.0.0.1/24", "eth=10.0.0.2/24 dead=10.0.0.8/24", false),
        "eth-eth");
    expect_contains(
        pair("dead=10.7.0.1/24 eth=10.0.0.1/24", "eth=10.1.0.2/24 dead=10.8.0.2/24", false),
        "eth-eth");
}

TEST(two_interfaces_make_one_rail_in_either_ip_version)
{
    expect_rails(pair("a=10.0.0.1/24 a=fd00::1/64", "x=10.0.0.2/24 x=fd00::2/64", false), "a-x");
    expect_rails(pair("a=fd00::1/64" LO, "x=fd00::2/64 y=fd01::2/64" LO, false), "a-x");
    expect_rails(pair("a=fd00::1/64" LO, "x=10.0.0.2/24" LO, false), "");
}

TEST(on_one_machine_tcp_is_loopback_and_verbs_pairs_by_subnet)
{
    expect_rails(pair("rxe0=10.0.0.1/24 rxe1=10.1.0.1/24 a=10.0.0.1/24 b=10.1.0.1/24" LO,
                      "rxe3=10.1.0.2/24 rxe2=10.0.0.2/24 x=10.0.0.2/24" LO, true),
                 "rxe0-rxe2 rxe1-rxe3 lo-lo");
}

TEST(many_rdma_ports_pair_one_to_one_and_leave_room_for_tcp)
{
    char lists[2][512] = {"", ""};
    for (int side = 0; side < 2; side++) {
        size_t used = 0;
        for (int i = 0; i < 11; i++)
            used +=
                (size_t)snprintf(lists[side] + used, 32, "ib%d=fe80::%d:%d/64 ", i, side, i + 1);
        snprintf(lists[side] + used, 32, "eth=10.0.0.%d/24", side + 1);
    }
    expect_rails(pair(lists[0], lists[1], false),
                 "ib0-ib0 ib1-ib1 ib2-ib2 ib3-ib3 ib4-ib4 ib5-ib5 ib6-ib6 ib7-ib7 eth-eth");
}

TEST(naming_loopback_leaves_out_every_other_interface)
{
    nic_list found;
    expect_equal(nics_find(" Lo, ", 1U << TRANSPORT_SHM, &found), BELAY_OK);
    expect_equal(found.count, 1);
    expect(address_is_loopback(&found.nics[0].address));
    expect_equal(nics_find("lo,l", 1U << TRANSPORT_TCP, &found), BELAY_ERR_INVALID);
}

TEST(neighbours_share_a_machine_a_host_name_and_shm)
{
    rank_card cards[5] = {{.host = "a", .transports = 7},
                          {.host = "a", .transports = 1},
                          {.host = "b", .transports = 7},
                          {.host = "a", .transports = 6},
                          {.host = "a", .transports = 7}};
    int machine[5] = {0, 0, 0, 0, 4};
    roster group = {.size = 5, .cards = cards, .machine = machine};
    for (int a = 0; a < 5; a++)
        for (int b = 0; b < 5; b++)
            expect_equal(roster_are_neighbours(&group, a, b), a == b || a + b == 1);
}
