/* Faults that only RDMA rails have. */
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "strike.h"

static const cable first = {.host = 1, .rail = 0};
static const cable second = {.host = 1, .rail = 1};

TEST(with_every_rdma_rail_lost_tcp_carries_on)
{
    drill *d = drill_start(&(drill_plan){.rails = 2, .options = "transports=verbs,tcp"});
    expect_carrying(d, first);
    expect_carrying(d, second);

    strike(d, first, FAULT_PORT_DOWN);
    strike(d, second, FAULT_BLACK_HOLE);
    drill_await_rounds(d, 1);
    expect_replays(d, second);
    expect(drill_rail_over(d, 0, 1, "tcp").bytes_sent >= this_medium.count * sizeof(int64_t));

    mend(d, first, FAULT_PORT_DOWN);
    expect_carrying(d, first);
    drill_await_rounds(d, 0);
    uint64_t over_tcp = drill_rail_over(d, 0, 1, "tcp").bytes_sent;
    drill_await_rounds(d, 1);
    expect_equal(drill_rail_over(d, 0, 1, "tcp").bytes_sent, over_tcp);
    drill_finish(d);
}

static bool gid_contains(int index, const char *part)
{
    char path[80];
    char gid[64] = "";
    snprintf(path, sizeof path, "/sys/class/infiniband/rxe_n1r0/ports/1/gids/%d", index);
    FILE *file = fopen(path, "re");
    expect(file);
    bool is_read = fgets(gid, sizeof gid, file) != NULL;
    fclose(file);
    return is_read && strstr(gid, part);
}

/* Of 10.0.0.2; -1 if it has none. */
static int gid_index(void)
{
    for (int index = 0; index < 8; index++)
        if (gid_contains(index, "ffff:0a00:0002"))
            return index;
    return -1;
}

TEST(a_rail_returns_with_its_gid_at_another_index)
{
    drill *d = drill_start(&(drill_plan){.rails = 2});
    expect_carrying(d, first);
    int old_index = gid_index();
    expect(old_index > 0 && gid_contains(0, "fe80:"));

    choke(d, first);
    expect_done(cluster_set_address(d->network, first, false));
    unchoke(d, first);
    expect_losses(d, first, 1);
    drill_await_rounds(d, 1);

    /* Another address takes the index, once the failed queue pair has let go of it. */
    sleep_ms(500);
    expect_done(cluster_set_alias(d->network, first, true));
    expect_done(cluster_set_address(d->network, first, true));
    expect_carrying(d, first);
    expect(gid_index() > 0 && gid_index() != old_index);
    drill_finish(d);
}

static void limit_locked_memory_of_rank_1(job_rank *self)
{
    if (self->rank != 1)
        return;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};
    expect(syscall(SYS_capget, &header, sets) == 0);
    sets[0].effective &= ~(1U << CAP_IPC_LOCK);
    expect(syscall(SYS_capset, &header, sets) == 0);
    expect(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * KiB, 64 * KiB}) == 0);
}

#define LIMIT_AND_NEED "locked memory is limited to 64 KiB and RDMA needs "

TEST(a_rank_short_of_locked_memory_is_reached_over_tcp)
{
    drill *d = drill_start(&(drill_plan){.hosts = "abc",
                                         .rails = 1,
                                         .options = "transports=verbs,tcp",
                                         .prepare = limit_locked_memory_of_rank_1});
    drill_await_rounds(d, 1);
    expect_equal(drill_logged(d, 1, LIMIT_AND_NEED), 1);
    expect(drill_rail_over(d, 0, 1, "tcp").bytes_sent > 0);
    expect(drill_rail_over(d, 1, 2, "tcp").bytes_sent > 0);
    expect_eventually(drill_rail(d, 0, 2, 0).bytes_sent > 0);
    drill_finish(d);
}

static void fail_to_create(job_rank *self)
{
    expect_ends(rank_begin_create(self), BELAY_ERR_SYSTEM);
    expect_contains(expect_failure(self, BELAY_ERR_SYSTEM, 1)->message, LIMIT_AND_NEED);
}

TEST(without_tcp_a_rank_short_of_locked_memory_fails_all)
{
    drill_finish(drill_start(&(drill_plan){.rails = 1,
                                           .options = "transports=verbs",
                                           .prepare = limit_locked_memory_of_rank_1,
                                           .run = fail_to_create,
                                           .creates_itself = true}));
}
