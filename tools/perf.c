/* belay perf: one rank of a job that times operations and checks their results. */
#include "cli.h"
#include "perf_graph.h"
#include "perf_plan.h"
#include "perf_report.h"
#include "perf_trial.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

typedef struct tester {
    const perf_plan *plan;
    perf_job job;
    belay_comm *comm;
    perf_memory memory;
    perf_report report;
    perf_case test;
    uint64_t wrong;
    belay_status status; /* why it stopped early; the cause has been printed */
} tester;

/* For a status whose cause has been printed. */
static bool goes_on(tester *self, belay_status status)
{
    if (status < 0 && self->status == BELAY_OK)
        self->status = status;
    return status >= 0;
}

static bool is_good(tester *self, belay_status status)
{
    return goes_on(self, perf_explain(self->comm, status));
}

static bool ends_well(tester *self, belay_token token)
{
    return is_good(self, belay_wait(token, BELAY_FOREVER));
}

static bool prepare(tester *self)
{
    self->test.data.seed++;
    return perf_prepare(&self->test, &self->memory) || goes_on(self, BELAY_ERR_DEVICE);
}

/* Leaves *graph NULL unless the plan asks for graphs. */
static bool capture(tester *self, int times, perf_graph **graph)
{
    if (!self->plan->graph_launches)
        return true;
    if (!goes_on(self, perf_graph_begin(&self->memory)))
        return false;
    belay_status posted = perf_post_all(self->comm, &self->test, &self->memory, times);
    return goes_on(self, perf_graph_end(&self->memory, posted, graph));
}

/* Launches the graph, or without one posts the operation, so many times, and waits. */
static bool run(tester *self, perf_graph *graph, int times)
{
    belay_status posted = graph ? perf_graph_launch(graph, &self->memory, times)
                                : perf_post_all(self->comm, &self->test, &self->memory, times);
    return goes_on(self, posted) && goes_on(self, perf_await(self->comm, &self->memory));
}

static bool meet(tester *self)
{
    belay_token token;
    belay_barrier(self->comm, NULL, &token);
    return ends_well(self, token);
}

static bool time_operations(tester *self, double *seconds)
{
    const perf_plan *plan = self->plan;
    perf_graph *graph = NULL;
    /* A graph's first launch also uploads it. */
    bool good = prepare(self) && run(self, NULL, plan->warmups) &&
                capture(self, plan->iterations, &graph) && (!graph || run(self, graph, 1)) &&
                meet(self);
    double start = seconds_now();
    good = good && run(self, graph, graph ? plan->graph_launches : plan->iterations);
    *seconds = (seconds_now() - start) / plan->iterations / MAX(1, plan->graph_launches);
    perf_graph_free(graph);
    return good;
}

static bool check_operations(tester *self, uint64_t *wrong)
{
    perf_graph *graph = NULL;
    bool good = !self->plan->checks || capture(self, 1, &graph);
    for (int i = 0; good && i < self->plan->checks; i++)
        good = prepare(self) && run(self, graph, 1) &&
               (perf_check(&self->test, &self->memory, wrong) || goes_on(self, BELAY_ERR_DEVICE));
    perf_graph_free(graph);
    return good;
}

static bool measure(tester *self, bool in_place, perf_result *result)
{
    self->test.in_place = in_place;
    double seconds;
    uint64_t wrong = 0;
    if (!time_operations(self, &seconds) || !check_operations(self, &wrong))
        return false;

    double totals[] = {seconds, (double)wrong};
    belay_token token;
    belay_allreduce(self->comm, totals, totals, 2, BELAY_F64, BELAY_SUM, NULL, &token);
    if (!ends_well(self, token))
        return false;
    /* The total came through the library under test: it must not hide what this rank saw. */
    if (totals[1] > (double)wrong && totals[1] < 0x1p63)
        wrong = (uint64_t)totals[1];
    *result = (perf_result){.seconds = totals[0] / self->job.ranks, .wrong = wrong};
    self->wrong += wrong;
    return true;
}

static bool measure_sizes(tester *self)
{
    const perf_plan *plan = self->plan;
    const perf_operation *operation = self->test.operation;
    size_t most = operation->origin == FROM_NOWHERE ? plan->least_bytes : plan->most_bytes;
    for (size_t bytes = plan->least_bytes; bytes <= most;
         bytes = perf_plan_next_size(plan, bytes)) {
        perf_set_size(&self->test, bytes);
        perf_result results[2] = {0};
        if (!measure(self, false, &results[0]) ||
            (operation->has_in_place_form && !measure(self, true, &results[1])))
            return false;
        if (self->test.rank == 0)
            perf_report_row(&self->report, &self->test, results);
    }
    return true;
}

static bool measure_roots(tester *self)
{
    int asked = perf_has_root(self->test.operation) ? self->plan->root : 0;
    int last = asked == PERF_ALL_RANKS ? self->job.ranks - 1 : asked;
    for (self->test.root = MAX(asked, 0); self->test.root <= last; self->test.root++)
        if (!measure_sizes(self))
            return false;
    return true;
}

static void measure_operation(tester *self)
{
    for (int type = 0; type < PERF_TYPE_COUNT; type++) {
        for (int redop = 0; redop < PERF_REDOP_COUNT; redop++) {
            self->test.data.type = &perf_types[type];
            self->test.data.redop = &perf_redops[redop];
            if (perf_plan_has(self->plan, self->test.operation, type, redop) &&
                !measure_roots(self))
                return;
        }
    }
}

/* After a failed start this still prints one report, which says so. */
static void measure_all(tester *self)
{
    for (int kind = 0; kind < PERF_KIND_COUNT; kind++) {
        if (!(self->plan->operations >> kind & 1))
            continue;
        self->test.operation = &perf_operations[kind];
        if (self->test.rank == 0)
            perf_report_begin(&self->report, self->plan, &self->job, self->test.operation);
        if (self->status == BELAY_OK)
            measure_operation(self);
        if (self->test.rank == 0)
            perf_report_end(&self->report, self->status);
        if (self->status != BELAY_OK)
            return;
    }
}

static long local_rank(void)
{
    static const char *const variables[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
                                            "MPI_LOCALRANKID", "SLURM_LOCALID"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        if (value)
            return strtol(value, NULL, 10);
    }
    return 0;
}

static belay_status set_device_by_local_rank(belay_config *config)
{
    belay_device_info gpu = {.size = sizeof gpu};
    int count = 0;
    belay_status status;
    while ((status = belay_get_device_info(count, &gpu)) == BELAY_OK)
        count++;
    if (count == 0)
        return status;
    char ordinal[24];
    snprintf(ordinal, sizeof ordinal, "%ld", local_rank() % count);
    return belay_config_set(config, "device", ordinal);
}

/* Sets options from the flags, and reads what they then are. */
static bool configure(tester *self, belay_config *config)
{
    const perf_plan *plan = self->plan;
    perf_job *job = &self->job;
    char device[24];
    /* It waits for its stream, which must therefore run on after a failure. */
    if (!is_good(self, belay_config_set(config, "on_failure", "release")) ||
        (plan->gpu_by_local_rank && !is_good(self, set_device_by_local_rank(config))) ||
        (plan->device && !is_good(self, belay_config_set(config, "device", plan->device))) ||
        (plan->engine && !is_good(self, belay_config_set(config, "gpu_engine", plan->engine))) ||
        !is_good(self, belay_config_get(config, "device", device, sizeof device)))
        return false;

    if (isdigit((unsigned char)device[0])) {
        job->device = (int)strtol(device, NULL, 10);
        return is_good(self,
                       belay_config_get(config, "gpu_engine", job->engine, sizeof job->engine));
    }
    job->device = PERF_ON_HOST;
    if (!plan->graph_launches && !plan->engine)
        return true;
    cli_say("%s needs a GPU: add --device 0", plan->engine ? "--engine" : "-G");
    return goes_on(self, BELAY_ERR_INVALID);
}

static void run_rank(tester *self, const belay_config *config)
{
    belay_token token;
    if (!is_good(self, belay_comm_create(config, &self->comm, NULL, &token)))
        return;
    self->test.rank = belay_comm_rank(self->comm);
    self->test.data.ranks = self->job.ranks = belay_comm_size(self->comm);

    /* The buffers come second, so that the peers learn of it if they cannot be had. */
    if (ends_well(self, token) &&
        !perf_memory_open(&self->memory, self->job.device, self->plan->most_bytes))
        self->status = BELAY_ERR_NO_MEMORY;
    measure_all(self);

    if (self->status != BELAY_OK) {
        belay_comm_abort(self->comm, "belay perf cannot go on", NULL, &token);
        belay_wait(token, BELAY_FOREVER);
    }
    belay_comm_destroy(self->comm, NULL, &token);
    ends_well(self, token);
    perf_memory_close(&self->memory);
}

int perf_command(int argc, char **argv)
{
    perf_plan plan;
    if (!perf_plan_read(argc, argv, &plan))
        return cli_usage_error();
    if (plan.wants_help) {
        fputs(perf_help, stdout);
        return EXIT_SUCCESS;
    }

    tester self = {.plan = &plan};
    belay_config *config = belay_config_new();
    if (!config) {
        cli_say("out of memory");
        return EXIT_FAILURE;
    }
    if (configure(&self, config))
        run_rank(&self, config);
    belay_config_free(config);

    if (self.wrong)
        cli_say("%" PRIu64 " elements were wrong", self.wrong);
    return self.status == BELAY_OK && !self.wrong ? EXIT_SUCCESS : EXIT_FAILURE;
}
