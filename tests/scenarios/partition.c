#include "scenarios/recovery.h"

#include <stdio.h>

#include "harness/cluster.h"

#define HOSTS 5
/* The first root is on the losing side. */
#define LOSERS 2

void enter_cluster_host(job_rank *self)
{
    const cluster *network = self->arg;
    char root[80];
    expect(cluster_enter(network, self->host));
    snprintf(root, sizeof root, "%s:%d", cluster_address(network, (cable){0, 0}).text,
             job_root_port(self->job));
    rank_set(self, "root", root);
}

static void lose(job_rank *self, const char *addresses)
{
    expect_status(try_shrink(self, NULL, 0, 0), BELAY_ERR_NO_QUORUM);
    job_put(self->job, "done", 1);

    /* Now all that the winners sent as they died or left can arrive. */
    job_get(self->job, JOB_PARENT, "healed");
    belay_status status = try_shrink(self, NULL, 0, 0);
    expect(status == BELAY_ERR_NO_QUORUM || status == BELAY_ERR_EXCLUDED);
    rank_set(self, "root", addresses);
    expect_join(self);
}

static void win(job_rank *self)
{
    expect_shrink(self);
    expect_equal(belay_comm_loss_count(self->comm), LOSERS);
    expect_slots(self, "234");
    expect_agree(self, 0);
    if (seat_of(self) != 4)
        job_kill(self->job, seat_of(self));
    expect_shrink(self);
    expect_slots(self, "4");
    job_put(self->job, "done", 1);
    await_joiners(self, LOSERS);
    expect_grow(self, LOSERS);
}

static void take_a_side(job_rank *self)
{
    char addresses[BELAY_ADDRESSES_MAX];
    expect_status(belay_comm_address(self->comm, BELAY_ALL_RANKS, addresses, sizeof addresses),
                  BELAY_OK);
    expect_slots(self, "01234");
    job_put(self->job, "ready", 1);
    job_get(self->job, JOB_PARENT, "parted");
    if (seat_of(self) < LOSERS)
        lose(self, addresses);
    else
        win(self);
    expect_slots(self, "401");
    rank_meet(self);
}

static void set_partition(cluster *network, partition_kind kind, bool is_parted)
{
    expect(cluster_partition(network, is_parted ? (1U << LOSERS) - 1 : 0));
    for (int loser = 0; loser < LOSERS && kind == BY_RESET; loser++)
        for (int winner = LOSERS; winner < HOSTS; winner++)
            expect(cluster_reject(network, loser, winner, is_parted) &&
                   cluster_reject(network, winner, loser, is_parted));
}

void a_partition_never_leaves_two_groups(partition_kind kind, bool on_gpu)
{
    cluster *network = cluster_open(&(cluster_plan){.hosts = HOSTS, .rails = 1});
    if (!network)
        skip(cluster_problem());
    for (int host = 0; host < HOSTS; host++)
        expect(cluster_set_address_retry(network, (cable){host, 0}, 50));

    job *j = job_start(&(job_plan){.hosts = "abcde",
                                   .on_gpu = on_gpu,
                                   .options = on_gpu ? "log=off transports=tcp peer_timeout=2s"
                                                     : "log=off transports=tcp " SHORT_PEER_TIMEOUT,
                                   .prepare = enter_cluster_host,
                                   .run = take_a_side,
                                   .arg = network});
    job_await_all(j, "ready");
    /* So that it comes to all at once. */
    for (int rank = 0; rank < HOSTS; rank++)
        job_stop(j, rank);
    set_partition(network, kind, true);
    for (int rank = 0; rank < HOSTS; rank++)
        job_resume(j, rank);
    job_put(j, "parted", 1);
    job_get(j, 0, "done");
    job_get(j, 1, "done");
    job_get(j, 4, "done");
    set_partition(network, kind, false);
    job_put(j, "healed", 1);
    job_finish(j);
    cluster_close(network);
}
