/* belay perf: one rank of a job that times a collective and checks its results. */
#include "cli.h"
#include "perf_memory.h"
#include "perf_plan.h"
#include "perf_report.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct tester {
    const perf_plan *plan;
    belay_comm *comm;
    perf_memory memory;
    perf_report report;
    unsigned seed;
    uint64_t wrong;
    belay_status status; /* why it stopped early; the cause has been printed */
} tester;

static bool is_good(tester *self, belay_status status)
{
    if (status >= 0)
        return true;
    const belay_failure *failure = self->comm ? belay_comm_failure(self->comm) : NULL;
    cli_say("%s: %s", belay_status_name(status), failure ? failure->message : belay_last_error());
    self->status = status;
    return false;
}

static bool ends_well(tester *self, belay_token token)
{
    return is_good(self, belay_wait(token, BELAY_FOREVER));
}

static bool copy(tester *self, void *to, const void *from, const perf_case *test)
{
    if (perf_memory_copy(&self->memory, to, from, test->count * test->type->bytes))
        return true;
    self->status = BELAY_ERR_DEVICE;
    return false;
}

/* A stream keeps its operations in order, so they are posted back to back. Host buffers belong to
 * one operation at a time. */
static bool run_operations(tester *self, const perf_case *test, bool in_place, int count)
{
    const perf_memory *memory = &self->memory;
    const void *send = in_place ? memory->recv : memory->send;
    belay_token last = 0;
    for (int posted = 0; posted < count;) {
        belay_token token;
        belay_status status = self->plan->operation->post(self->comm, test, send, memory->recv,
                                                          &memory->opts, &token);
        if (status != BELAY_ERR_AGAIN) {
            if (!is_good(self, status))
                return false;
            last = token;
            posted++;
        }
        bool must_wait =
            status == BELAY_ERR_AGAIN || posted == count || memory->device == PERF_ON_HOST;
        if (must_wait && last && !ends_well(self, last))
            return false;
    }
    if (perf_memory_wait(memory))
        return true;
    self->status = BELAY_ERR_DEVICE;
    return false;
}

/* Makes new inputs. An output that is never written holds no right value. */
static bool prepare(tester *self, perf_case *test, bool in_place)
{
    const perf_memory *memory = &self->memory;
    if (!in_place) {
        memset(memory->scratch, 0, test->count * test->type->bytes);
        if (!copy(self, memory->recv, memory->scratch, test))
            return false;
    }
    test->seed = ++self->seed;
    perf_fill_input(test, belay_comm_rank(self->comm), memory->scratch);
    return copy(self, in_place ? memory->recv : memory->send, memory->scratch, test);
}

static bool time_operations(tester *self, perf_case *test, bool in_place, double *seconds)
{
    if (!prepare(self, test, in_place) ||
        !run_operations(self, test, in_place, self->plan->warmups))
        return false;
    belay_token token;
    belay_barrier(self->comm, NULL, &token);
    if (!ends_well(self, token))
        return false;

    double start = seconds_now();
    if (!run_operations(self, test, in_place, self->plan->iterations))
        return false;
    *seconds = (seconds_now() - start) / self->plan->iterations;
    return true;
}

static bool check_operations(tester *self, perf_case *test, bool in_place, uint64_t *wrong)
{
    const perf_memory *memory = &self->memory;
    for (int i = 0; i < self->plan->checks; i++) {
        if (!prepare(self, test, in_place) || !run_operations(self, test, in_place, 1) ||
            !copy(self, memory->scratch, memory->recv, test))
            return false;
        *wrong += self->plan->operation->count_wrong(test, memory->scratch);
    }
    return true;
}

static bool measure(tester *self, perf_case *test, bool in_place, perf_result *result)
{
    double seconds;
    uint64_t wrong = 0;
    if (!time_operations(self, test, in_place, &seconds) ||
        !check_operations(self, test, in_place, &wrong))
        return false;

    double totals[] = {seconds, (double)wrong};
    belay_token token;
    belay_allreduce(self->comm, totals, totals, 2, BELAY_F64, BELAY_SUM, NULL, &token);
    if (!ends_well(self, token))
        return false;
    /* The total came through the library under test: it must not hide what this rank saw. */
    if (totals[1] > (double)wrong && totals[1] < 0x1p63)
        wrong = (uint64_t)totals[1];
    *result = (perf_result){.seconds = totals[0] / test->ranks, .wrong = wrong};
    self->wrong += wrong;
    return true;
}

static bool measure_sizes(tester *self, const perf_type *type, const perf_redop *redop)
{
    const perf_plan *plan = self->plan;
    perf_case test = {.type = type, .redop = redop, .ranks = belay_comm_size(self->comm)};
    for (size_t bytes = plan->least_bytes; bytes <= plan->most_bytes;
         bytes = perf_plan_next_size(plan, bytes)) {
        test.count = bytes / type->bytes;
        perf_result results[2];
        if (!measure(self, &test, false, &results[0]) || !measure(self, &test, true, &results[1]))
            return false;
        if (belay_comm_rank(self->comm) == 0)
            perf_report_row(&self->report, &test, results);
    }
    return true;
}

static void measure_all(tester *self)
{
    for (int type = 0; type < PERF_TYPE_COUNT; type++)
        for (int redop = 0; redop < PERF_REDOP_COUNT; redop++)
            if (perf_plan_has(self->plan, type, redop) &&
                !measure_sizes(self, &perf_types[type], &perf_redops[redop]))
                return;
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

/* Sets the option `device` from the flags, and gives what it then is. */
static belay_status choose_device(const perf_plan *plan, belay_config *config, int *device)
{
    char text[64];
    const char *choice = plan->device;
    if (!choice && plan->gpu_by_local_rank) {
        belay_device_info gpu = {.size = sizeof gpu};
        int count = 0;
        belay_status status;
        while ((status = belay_get_device_info(count, &gpu)) == BELAY_OK)
            count++;
        if (count == 0)
            return status;
        snprintf(text, sizeof text, "%ld", local_rank() % count);
        choice = text;
    }

    belay_status status = choice ? belay_config_set(config, "device", choice) : BELAY_OK;
    if (status == BELAY_OK)
        status = belay_config_get(config, "device", text, sizeof text);
    if (status == BELAY_OK)
        *device = isdigit((unsigned char)text[0]) ? (int)strtol(text, NULL, 10) : PERF_ON_HOST;
    return status;
}

static void run_rank(tester *self, const belay_config *config, int device)
{
    belay_token token;
    if (!is_good(self, belay_comm_create(config, &self->comm, NULL, &token)))
        return;

    bool prints = belay_comm_rank(self->comm) == 0;
    if (prints)
        perf_report_begin(&self->report, self->plan, belay_comm_size(self->comm), device);
    /* The buffers come second, so that the peers learn of it if they cannot be had. */
    bool is_connected = ends_well(self, token);
    if (is_connected && perf_memory_open(&self->memory, device, self->plan->most_bytes))
        measure_all(self);
    else if (is_connected)
        self->status = BELAY_ERR_NO_MEMORY;
    if (prints)
        perf_report_end(&self->report, self->status, self->wrong);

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
    int device = PERF_ON_HOST;
    if (!config) {
        cli_say("out of memory");
        return EXIT_FAILURE;
    }
    if (is_good(&self, choose_device(&plan, config, &device)))
        run_rank(&self, config, device);
    belay_config_free(config);

    if (self.wrong)
        cli_say("%" PRIu64 " elements were wrong", self.wrong);
    return self.status == BELAY_OK && !self.wrong ? EXIT_SUCCESS : EXIT_FAILURE;
}
