#include "gpu/engines.h"

#include <stdio.h>
#include <string.h>

#include "harness/expect.h"

const char *const engine_names[ENGINE_COUNT] = {"kernel", "auto", "copy"};

void use_engine(job_rank *self, const char *name)
{
    if (self->rank == 0)
        printf("     gpu_engine=%s\n", name);
    rank_set(self, "gpu_engine", name);
    rank_renew(self);
}

bool engine_is(const job_rank *self, const char *name)
{
    char value[32];
    expect_status(belay_config_get(self->config, "gpu_engine", value, sizeof value), BELAY_OK);
    return strcmp(value, name) == 0;
}

void on_each_engine(job_rank *self, void (*scenario)(job_rank *self))
{
    for (int i = 0; i < ENGINE_COUNT; i++) {
        use_engine(self, engine_names[i]);
        scenario(self);
    }
}

void run_on_gpu(const char *hosts, void (*run)(job_rank *self))
{
    job_run(&(job_plan){
        .hosts = hosts, .on_gpu = true, .options = "gpu_engine=kernel op_timeout=15s", .run = run});
}

static void run_planned_scenario(job_rank *self)
{
    void (*const *scenario)(job_rank *) = self->arg;
    on_each_engine(self, *scenario);
}

void run_on_each_engine(const char *hosts, void (*scenario)(job_rank *self))
{
    job_run(&(job_plan){.hosts = hosts,
                        .on_gpu = true,
                        .options = "op_timeout=15s",
                        .creates_itself = true,
                        .run = run_planned_scenario,
                        .arg = (const void *)&scenario});
}
