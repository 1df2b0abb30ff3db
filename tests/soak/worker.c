/* A worker of the soak: it steps, agrees, shrinks, grows and joins as a training loop would, and
 * holds each verdict against the faults that were really struck. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/expect.h"
#include "harness/reference.h"
#include "soak/step.h"

/* A vote. A joiner gives all ones for the step, and so learns it from the others. */
#define VOTE_STEP UINT64_C(0xffffffff)
#define VOTE_GO_ON (UINT64_C(1) << 32)
#define VOTE_ALL_OK (UINT64_C(1) << 33)

#define ELDER_SETTLES_MS 300

typedef struct worker {
    workbench bench;
    int seat_number;
    int era;
    uint64_t step;
    long communicators;
} worker;

static worker self;

static void explain(void)
{
    const belay_failure *failure = self.bench.comm ? belay_comm_failure(self.bench.comm) : NULL;
    fprintf(stderr, "  at seat %d (pid %d), in step %" PRIu64 ", after \"%s\"; failure: %s\n",
            self.seat_number, getpid(), self.step, self.bench.own->doing,
            failure ? failure->message : "none");
}

/* ---- Verdicts ---- */

static bool may_be_lost(void)
{
    const stage *shared = self.bench.shared;
    int64_t overdue_at = shared->overdue_at_ms;
    return (overdue_at && now_ms() > overdue_at) || shared->is_parted ||
           shared->victims >> self.seat_number & 1;
}

static void expect_to_name_a_victim(const char *message)
{
    const stage *shared = self.bench.shared;
    const char *first = strstr(message, "pid ");
    long named = first ? strtol(first + strlen("pid "), NULL, 10) : 0;
    for (const atomic_int *pid = shared->victim_pids; *pid; pid++)
        if (*pid == named)
            return;
    if (!may_be_lost())
        fail("a false verdict: %s", message);
}

static void judge_failure(void)
{
    const belay_failure *failure = belay_comm_failure(self.bench.comm);
    if (!failure)
        return;
    belay_status cause = failure->cause;
    if (cause != BELAY_ERR_PEER_DEAD && cause != BELAY_ERR_PEER_SILENT && cause != BELAY_ERR_LINK &&
        cause != BELAY_ERR_EXCLUDED && cause != BELAY_ERR_NO_QUORUM)
        fail("no fault explains %s", belay_status_name(cause));
    expect_to_name_a_victim(failure->message);
}

static void judge_losses(void)
{
    for (int i = 0; i < belay_comm_loss_count(self.bench.comm); i++) {
        belay_loss loss = {.size = sizeof loss};
        expect_status(belay_comm_get_loss(self.bench.comm, i, &loss), BELAY_OK);
        expect_to_name_a_victim(loss.message);
    }
}

/* True if this rank is still in the job. */
static bool judge_recovery(belay_status status, const char *what)
{
    if (status == BELAY_OK)
        return true;
    if ((status != BELAY_ERR_EXCLUDED && status != BELAY_ERR_NO_QUORUM) || !may_be_lost())
        fail("%s gave %s", what, belay_status_name(status));
    self.bench.shared->exclusions++;
    return false;
}

/* Two groups that both went on would decide one step in two ways. */
static void record_decision(const belay_agreement *agreed)
{
    stage *shared = self.bench.shared;
    uint64_t summary = (agreed->flags & ~VOTE_STEP) >> 32 << 1 | (agreed->failed != 0);
    summary |= (uint64_t)agreed->joiners << 3;
    for (int rank = 0; rank < belay_comm_size(self.bench.comm); rank++)
        summary |= UINT64_C(256) << belay_comm_slot(self.bench.comm, rank);

    uint64_t own = self.step << 32 | summary;
    _Atomic uint64_t *kept = &shared->decisions[self.step % DECISIONS_KEPT];
    uint64_t theirs = *kept;
    while (theirs >> 32 < self.step && !atomic_compare_exchange_weak(kept, &theirs, own))
        continue;
    if (theirs >> 32 == self.step && theirs != own)
        fail("one step was decided as %#" PRIx64 " and as %#" PRIx64, theirs, own);
    if (self.step > shared->last_step)
        shared->last_step = self.step;
}

/* ---- Communicators ---- */

static void count_rail(belay_comm *comm, const belay_rail_event *event, void *arg)
{
    (void)comm;
    ((stage *)arg)->lost_rails += event->state == BELAY_RAIL_DOWN;
}

/* Destroys the present one. */
static void change_to(belay_comm *next)
{
    workbench *bench = &self.bench;
    belay_token token;
    if (bench->comm) {
        belay_comm_destroy(bench->comm, NULL, &token);
        expect_status(step_await(bench, token, "destroy"), BELAY_OK);
    }
    bench->comm = next;
    bench->window = NULL;
    bench->puts = 0;
    self.communicators += next != NULL;
    if (next)
        belay_comm_on_rail(next, count_rail, bench->shared);
}

static void set_option(belay_config *config, const char *name, const char *value)
{
    if (belay_config_set(config, name, value) != BELAY_OK)
        fail("%s", belay_last_error());
}

static void set_number(belay_config *config, const char *name, const char *before, int number,
                       const char *after)
{
    char value[96];
    snprintf(value, sizeof value, "%s%d%s", before, number, after);
    set_option(config, name, value);
}

static belay_config *configure(void)
{
    static const char *const engines[] = {"copy", "kernel", "auto"};
    static const char *const transports[2][2] = {{"shm,tcp", "tcp"}, {"shm,verbs", "verbs"}};
    const soak_plan *plan = &self.bench.shared->plan;
    int host = layout_host_of(&plan->shape, self.seat_number);
    uint64_t variant = plan->seed + (uint64_t)self.era;
    char text[96] = "";
    belay_config *config = belay_config_new();
    expect(config);

    set_number(config, "rank", "", self.seat_number, "");
    set_number(config, "size", "", plan->shape.ranks, "");
    set_number(config, "host", "host", host, "");
    set_number(config, "peer_timeout", "", plan->peer_timeout_ms, "ms");
    set_number(config, "rail_timeout", "", plan->peer_timeout_ms / 8, "ms");
    set_option(config, "secret", plan->folder);
    set_option(config, "transports", transports[plan->over_rdma][variant % 4 == 3]);
    set_option(config, "device", plan->on_gpu ? "0" : "none");
    set_option(config, "gpu_engine", engines[variant % 3]);
    for (int rail = 0; rail < plan->shape.rails; rail++)
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s,",
                 plan->over_rdma ? "rxe_" : "", cluster_nic_name((cable){host, rail}).text);
    set_option(config, "rails", text);
    snprintf(text, sizeof text, "%s:",
             plan->over_rdma ? "127.0.0.1" : cluster_management_address(plan->network, 0).text);
    set_number(config, "root", text, 20000 + self.era % 10000, "");
    snprintf(text, sizeof text, "%s/members", plan->folder);
    set_option(config, "members_file", text);
    return config;
}

/* False if the era has ended first, or a fault has struck on the way in. */
static bool enter(bool joins)
{
    stage *shared = self.bench.shared;
    belay_config *config = configure();
    belay_comm *comm;
    belay_token token;
    if ((joins ? belay_comm_join : belay_comm_create)(config, &comm, NULL, &token) < 0)
        fail("%s", belay_last_error());
    belay_config_free(config);
    change_to(comm);

    /* The director notices if this takes too long. */
    self.bench.own->doing = joins ? "join" : "create";
    while (belay_wait(token, 10) == BELAY_IN_PROGRESS)
        if (joins && shared->is_era_over)
            belay_comm_abort(comm, "the era is over", NULL, NULL);
    belay_status status = belay_test(token);
    if (status != BELAY_OK &&
        (!joins || (!shared->victims && !may_be_lost() && !shared->is_era_over)))
        fail("%s gave %s", self.bench.own->doing, belay_status_name(status));
    self.step = joins ? VOTE_STEP : shared->last_step + 1;
    return status == BELAY_OK;
}

static bool regroup(bool shrinks)
{
    workbench *bench = &self.bench;
    const char *what = shrinks ? "shrink" : "grow";
    belay_comm *next;
    belay_token token;
    if (shrinks)
        belay_comm_shrink(bench->comm, NULL, 0, &next, NULL, &token);
    else
        belay_comm_grow(bench->comm, SEATS_MAX, &next, NULL, &token);
    bool is_in = judge_recovery(step_await(bench, token, what), what);
    judge_failure();
    change_to(next);
    if (is_in)
        judge_losses();
    if (is_in && belay_comm_rank(next) == 0)
        ++*(shrinks ? &bench->shared->shrinks : &bench->shared->grows);
    return is_in;
}

/* Returns when the era is over, or this rank is out of the job. */
static void work(void)
{
    workbench *bench = &self.bench;
    for (bool is_right = true;; self.step++) {
        uint64_t vote = self.step | (is_right ? VOTE_ALL_OK : 0) |
                        (bench->shared->is_era_over ? 0 : VOTE_GO_ON);
        belay_agreement agreed;
        belay_token token;
        belay_comm_agree(bench->comm, vote, &agreed, NULL, &token);
        if (!judge_recovery(step_await(bench, token, "agree"), "agree"))
            return;
        self.step = agreed.flags & VOTE_STEP;
        if (!(agreed.flags & VOTE_GO_ON) || self.step == VOTE_STEP)
            return;
        record_decision(&agreed);
        if (!(agreed.flags & VOTE_ALL_OK) && !agreed.failed)
            fail("an operation has failed, and agree does not say so");

        if (agreed.failed || agreed.joiners) {
            bench->own->group_size = 0;
            is_right = regroup(agreed.failed);
            if (!is_right)
                return;
            continue;
        }
        bench->own->group_size = belay_comm_size(bench->comm);
        bench->own->good_steps++;
        is_right = step_run(bench, self.step);
    }
}

/* ---- Between eras ---- */

static void name_descriptor(int fd, void *arg)
{
    footprint *held = arg;
    char path[32];
    char name[48] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (readlink(path, name, sizeof name - 1) < 0)
        return;
    size_t used = strlen(held->descriptor_names);
    snprintf(held->descriptor_names + used, sizeof held->descriptor_names - used, " %s", name);
    /* A process keeps one from the first time that it uses the copy engine, which may be late. */
    held->has_signal_page |= strstr(name, "belay-signals") != NULL;
}

static footprint measure(void)
{
    /* Threads end, and descriptors close, a moment after the last token. */
    sleep_ms(ELDER_SETTLES_MS);
    malloc_trim(0);
    char sizes[64] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    expect(file && fgets(sizes, sizeof sizes, file) && fclose(file) == 0);
    struct mallinfo2 heap = mallinfo2();
    long resident_pages = strtol(strchr(sizes, ' '), NULL, 10);
    footprint now = {.held = process_holdings(),
                     .heap_bytes = (long)(heap.uordblks + heap.hblkhd),
                     .resident_bytes = resident_pages * sysconf(_SC_PAGESIZE),
                     .communicators = self.communicators};
    process_each_descriptor(name_descriptor, &now);
    return now;
}

void worker_main(stage *shared, int seat_number, bool is_replacement)
{
    const soak_plan *plan = &shared->plan;
    seat *own = &shared->seats[seat_number];
    self = (worker){.bench = {shared, own}, .seat_number = seat_number, .era = shared->era};
    check_on_failure(explain);
    if (!cluster_enter(plan->network, layout_host_of(&plan->shape, seat_number)))
        fail("%s", cluster_problem());
    own->doing = "starting";
    int64_t began_ms = now_ms();
    self.bench.stream = plan->on_gpu ? device_start() : NULL;
    if (is_replacement && now_ms() - began_ms > shared->slowest_start_ms)
        shared->slowest_start_ms = now_ms() - began_ms;

    for (bool joins = is_replacement;; joins = false) {
        for (; !shared->is_era_over; joins = true) {
            if (enter(joins))
                work();
            own->group_size = 0;
            change_to(NULL);
        }
        if (seat_number == ELDER)
            own->at_rest = measure();
        own->doing = "resting";
        own->rests_after = self.era;
        while (shared->era == self.era)
            sleep_ms(2);
        self.era = shared->era;
    }
}
