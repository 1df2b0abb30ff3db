#include "failover_pair.h"

#include <belay.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define EXIT_SKIPPED 77

static _Noreturn void die(const char *reason)
{
    fprintf(stderr, "bench_failover: %s\n", reason);
    exit(1);
}

void insist(bool is_done)
{
    if (!is_done)
        die(cluster_problem());
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* ---- A rank ---- */

static void finish_or_die(const belay_comm *comm, belay_token token)
{
    if (belay_wait(token, BELAY_FOREVER) == BELAY_OK)
        return;
    const belay_failure *failure = comm ? belay_comm_failure(comm) : NULL;
    die(failure ? failure->message : belay_last_error());
}

static belay_comm *join(const pair *p, int rank, const char *secret)
{
    char root[64];
    char rail_timeout[16];
    cluster_text address = cluster_address(p->network, (cable){0, 0});
    snprintf(root, sizeof root, "%s:29400", address.text);
    snprintf(rail_timeout, sizeof rail_timeout, "%dms", PAIR_RAIL_TIMEOUT_MS);
    const char *const options[][2] = {{"rank", rank ? "1" : "0"},
                                      {"size", "2"},
                                      {"root", root},
                                      {"host", rank ? "b" : "a"},
                                      {"secret", secret},
                                      {"transports", "tcp"},
                                      {"rail_timeout", rail_timeout},
                                      {"init_timeout", "30s"},
                                      {"op_timeout", "30s"},
                                      {"log", "error"}};

    belay_config *config = belay_config_new();
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        if (belay_config_set(config, options[i][0], options[i][1]) != BELAY_OK)
            die(belay_last_error());

    belay_comm *comm = NULL;
    belay_token token = 0;
    belay_comm_create(config, &comm, NULL, &token);
    belay_config_free(config);
    finish_or_die(comm, token);
    return comm;
}

static void note_loss(belay_comm *comm, const belay_rail_event *event, void *arg)
{
    (void)comm;
    pair_news *news = arg;
    if (event->state == BELAY_RAIL_DOWN && news->lost_at == 0)
        news->lost_at = seconds_now();
}

static void publish(const pair *p, belay_comm *comm, double posted_at, double ended_at)
{
    pair_news *news = p->news;
    for (int rail = 0; rail < p->plan.rails; rail++) {
        belay_rail_stats stats = {.size = sizeof stats};
        if (belay_comm_rail_stats(comm, 1, rail, &stats) != BELAY_OK)
            die(belay_last_error());
        news->rail_bytes[rail] = stats.bytes_received;
    }
    if (news->lost_at != 0 && news->lost_at < posted_at && news->resumed_at == 0)
        news->resumed_at = ended_at;
    news->busy_seconds = news->busy_seconds + (ended_at - posted_at);
    news->round_ended_at = ended_at;
    news->rounds++;
}

/* The first element carries the wish to stop, so that both ranks learn of it in the same round. */
static void run_rounds(const pair *p, belay_comm *comm, int rank)
{
    uint32_t count = (uint32_t)(p->plan.bytes / sizeof(uint32_t));
    uint32_t *data = calloc(count, sizeof *data);
    if (!data)
        die("out of memory");

    for (uint32_t round = 0; data[0] == 0; round++) {
        data[0] = p->news->is_ending;
        for (uint32_t i = 1; i < count; i++)
            data[i] = (i + round) << rank;

        belay_token token = 0;
        double posted_at = seconds_now();
        belay_allreduce(comm, data, data, count, BELAY_U32, BELAY_SUM, NULL, &token);
        finish_or_die(comm, token);
        if (rank == 0)
            publish(p, comm, posted_at, seconds_now());

        uint32_t wrong_bits = 0;
        for (uint32_t i = 1; i < count; i++)
            wrong_bits |= data[i] ^ (3 * (i + round));
        if (wrong_bits)
            die("an allreduce gave a wrong sum");
    }
    free(data);
}

static _Noreturn void run_rank(const pair *p, int rank, const char *secret)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    insist(cluster_enter(p->network, rank));
    belay_comm *comm = join(p, rank, secret);
    if (rank == 0 && belay_comm_on_rail(comm, note_loss, p->news) != BELAY_OK)
        die(belay_last_error());
    run_rounds(p, comm, rank);

    belay_token token = 0;
    belay_comm_destroy(comm, NULL, &token);
    finish_or_die(comm, token);
    exit(0);
}

/* ---- Their parent ---- */

static cluster *open_network(pair_plan plan)
{
    cluster *network =
        cluster_open(&(cluster_plan){.hosts = 2, .rails = plan.rails, .large_bursts = true});
    bool is_ready = network != NULL;
    for (int i = 0; i < 2 * plan.rails && is_ready && plan.megabits_per_second; i++)
        is_ready = cluster_limit_rate(network, (cable){i % 2, i / 2}, plan.megabits_per_second);
    if (is_ready)
        return network;
    printf("No cable can be pulled here: %s\n", cluster_problem());
    exit(EXIT_SKIPPED);
}

pair pair_start(pair_plan plan)
{
    pair p = {.plan = plan, .network = open_network(plan)};
    p.news = mmap(NULL, sizeof *p.news, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    unsigned long long random[2];
    if (p.news == MAP_FAILED || getrandom(random, sizeof random, 0) != sizeof random)
        die("cannot set up the ranks");
    char secret[33];
    snprintf(secret, sizeof secret, "%016llx%016llx", random[0], random[1]);

    fflush(NULL);
    for (int rank = 0; rank < 2; rank++) {
        p.ranks[rank] = fork();
        if (p.ranks[rank] < 0)
            die("cannot start a rank");
        if (p.ranks[rank] == 0)
            run_rank(&p, rank, secret);
    }

    double give_up_at = seconds_now() + 30;
    while (!p.news->rail_bytes[0] || !p.news->rail_bytes[plan.rails - 1]) {
        if (seconds_now() > give_up_at)
            die("a rail never carried data");
        pair_watch(&p, 0.001);
    }
    return p;
}

void pair_watch(const pair *p, double seconds)
{
    usleep((useconds_t)(seconds * 1e6));
    for (int rank = 0; rank < 2; rank++)
        if (waitpid(p->ranks[rank], NULL, WNOHANG) != 0)
            die("a rank has failed");
}

void pair_finish(const pair *p)
{
    p->news->is_ending = true;
    for (int rank = 0; rank < 2; rank++) {
        int status = 0;
        if (waitpid(p->ranks[rank], &status, 0) < 0 || status != 0)
            die("a rank has failed");
    }
    munmap(p->news, sizeof *p->news);
    cluster_close(p->network);
}
