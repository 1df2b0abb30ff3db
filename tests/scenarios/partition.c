#include "scenarios/recovery.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/cluster.h"

#define HOSTS 5
/* The first root is on the losing side. */
#define LOSERS 2

static void enter_host(job_rank *self)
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

static bool run_nft(const cluster *network, int host, const char *script)
{
    pid_t child = fork();
    if (child == 0) {
        if (cluster_enter(network, host))
            execl("/usr/sbin/nft", "nft", script, (char *)NULL);
        _exit(1);
    }
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static void set_firewalls(const cluster *network, bool are_up)
{
    for (int host = 0; host < HOSTS; host++) {
        int first = host < LOSERS ? LOSERS : 0;
        int last = host < LOSERS ? HOSTS - 1 : LOSERS - 1;
        char script[400];
        /* The resets themselves get through. */
        snprintf(script, sizeof script,
                 "add table ip wall; add chain ip wall in { type filter hook input priority 0; }; "
                 "add rule ip wall in ip saddr %s-%s tcp flags & rst == 0 reject with tcp reset",
                 cluster_address(network, (cable){first, 0}).text,
                 cluster_address(network, (cable){last, 0}).text);
        expect(run_nft(network, host, are_up ? script : "delete table ip wall"));
    }
}

static void set_partition(cluster *network, partition_kind kind, bool is_parted)
{
    if (kind == BY_RESET)
        set_firewalls(network, is_parted);
    else
        expect(cluster_partition(network, is_parted ? (1U << LOSERS) - 1 : 0));
}

void a_partition_never_leaves_two_groups(partition_kind kind, bool on_gpu)
{
    cluster *network = cluster_open(&(cluster_plan){.hosts = HOSTS, .rails = 1});
    if (!network)
        skip(cluster_problem());
    if (kind == BY_RESET && !run_nft(network, 0, "list tables"))
        skip("it needs nft, from nftables");
    for (int host = 0; host < HOSTS; host++)
        expect(cluster_set_address_retry(network, (cable){host, 0}, 50));

    job *j = job_start(&(job_plan){.hosts = "abcde",
                                   .on_gpu = on_gpu,
                                   .options = on_gpu ? "log=off transports=tcp peer_timeout=2s"
                                                     : "log=off transports=tcp " SHORT_PEER_TIMEOUT,
                                   .prepare = enter_host,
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
