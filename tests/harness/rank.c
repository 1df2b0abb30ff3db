/* The life of a rank's process. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "harness/board.h"
#include "harness/device.h"
#include "harness/expect.h"

static job_rank this_rank;

static void explain(void)
{
    const belay_failure *failure = this_rank.comm ? belay_comm_failure(this_rank.comm) : NULL;
    board_print_seat(this_rank.job, this_rank.rank);
    if (failure)
        fprintf(stderr, "  its communicator has failed with %s, blaming %d: %s\n",
                belay_status_name(failure->cause), failure->rank, failure->message);
}

void rank_set(job_rank *self, const char *name, const char *value)
{
    if (belay_config_set(self->config, name, value) != BELAY_OK)
        fail("cannot set %s to %s: %s", name, value, belay_last_error());
}

static void set_options(job_rank *self, const char *options)
{
    char text[512];
    expect(snprintf(text, sizeof text, "%s", options) < (int)sizeof text);
    char *rest = NULL;
    for (char *name = strtok_r(text, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
        char *equals = strchr(name, '=');
        expect(equals);
        *equals = '\0';
        rank_set(self, name, equals + 1);
    }
}

/* The developer's own settings must not change a test. The log level may. */
static void forget_belay_variables(void)
{
    for (char **entry = environ; *entry;) {
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        if (strncmp(name, "BELAY_", 6) == 0 && strcmp(name, "BELAY_LOG") != 0)
            expect(unsetenv(name) == 0);
        else
            entry++;
    }
}

static void configure(job_rank *self)
{
    const job *j = self->job;
    forget_belay_variables();
    self->config = belay_config_new();
    expect(self->config);

    char options[256];
    snprintf(options, sizeof options, "rank=%d size=%d host=host-%c root=127.0.0.1:%d secret=%s",
             self->rank, self->size, 'a' + self->host, j->root_port, j->secret);
    set_options(self, options);
    if (j->plan.options)
        set_options(self, j->plan.options);
}

static void count_failure(belay_comm *comm, const belay_failure *failure, void *arg)
{
    job_rank *self = arg;
    expect(failure == belay_comm_failure(comm));
    self->failures++;
}

belay_token rank_begin_create(job_rank *self)
{
    belay_token token = 0;
    self->failures = 0;
    expect_posted(belay_comm_create(self->config, &self->comm, NULL, &token));
    expect_status(belay_comm_on_failure(self->comm, count_failure, self), BELAY_OK);
    return token;
}

void rank_create(job_rank *self)
{
    expect_ok(rank_begin_create(self));
}

void rank_destroy(job_rank *self)
{
    expect_destroy(self->comm);
    self->comm = NULL;
    expect(self->failures <= 1);
}

void rank_renew(job_rank *self)
{
    rank_meet(self);
    if (self->comm)
        rank_destroy(self);
    rank_create(self);
    rank_meet(self);
}

belay_opts rank_opts_within(const job_rank *self, int64_t timeout_ms)
{
    belay_opts opts = self->opts;
    opts.timeout_ms = timeout_ms;
    return opts;
}

static void die_with(pid_t parent)
{
    expect(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    expect(getppid() == parent);
}

void rank_main(job *j, int rank)
{
    const job_plan *plan = &j->plan;
    job_rank *self = &this_rank;
    self->job = j;
    self->rank = rank;
    self->size = j->size;
    self->host = plan->hosts ? plan->hosts[rank] - 'a' : 0;
    self->on_gpu = plan->on_gpu;
    self->arg = plan->arg;
    self->opts.size = sizeof self->opts;

    board_take_seat(j, rank);
    check_on_failure(explain);
    signal(SIGALRM, SIG_DFL);
    die_with(j->parent);
    close(j->root_reservation);
    configure(self);
    if (plan->prepare) {
        plan->prepare(self);
        /* Entering a user namespace clears the signal. */
        die_with(j->parent);
    }
    if (plan->on_gpu) {
        self->opts.flags = BELAY_ON_STREAM;
        self->opts.stream = device_start();
        rank_set(self, "device", "0");
    }

    if (!plan->creates_itself)
        rank_renew(self);
    plan->run(self);
    if (self->comm)
        rank_destroy(self);
    belay_config_free(self->config);
    exit(0);
}
