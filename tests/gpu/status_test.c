/* What status says of operations on streams. Rank 0 asks, while its own operation is pending. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "gpu/app_kernels.h"
#include "gpu/engines.h"
#include "harness/cuda_check.h"
#include "harness/trial.h"

#define BUSY_LIMIT_MS 15000

/* A time-sliced GPU may take a while to start this rank's kernel, so it asks until it has. */
static void expect_status_to_say(job_rank *self, belay_snapshot_form form, const char *words)
{
    char pid[16];
    snprintf(pid, sizeof pid, "%d", (int)getpid());
    belay_snapshot_opts opts = {.size = sizeof opts, .job = pid, .stuck_after_ms = 100};
    int64_t give_up = now_ms() + BUSY_LIMIT_MS / 3;
    rank_meet(self);
    for (bool has_said = self->rank != 0; !has_said;) {
        belay_snapshot *snapshot;
        expect_status(belay_snapshot_take(&opts, &snapshot), BELAY_OK);
        const char *text = belay_snapshot_write(snapshot, form);
        if (now_ms() > give_up)
            expect_contains(text, words);
        has_said = strstr(text, words);
        belay_snapshot_free(snapshot);
    }
    rank_meet(self);
}

static void one_rank_has_not_posted(job_rank *self)
{
    trial t = trial_sum(self, 1000, 1);
    if (self->rank == 0)
        expect_posted(trial_post(&t, self->comm, &self->opts));
    expect_status_to_say(self, BELAY_SNAPSHOT_JSON, "{\"rank\":1,\"kind\":\"not_posted\"");
    if (self->rank == 1)
        expect_posted(trial_post(&t, self->comm, &self->opts));
    trial_finish(&t);
    expect_status_to_say(self, BELAY_SNAPSHOT_JSON, "\"last_to_arrive\":{\"rank\":1,");
}

static void one_stream_is_busy(job_rank *self)
{
    trial t = trial_sum(self, 1000, 2);
    if (self->rank == 1)
        app_launch_busy(self->opts.stream, BUSY_LIMIT_MS);
    expect_posted(trial_post(&t, self->comm, &self->opts));
    expect_status_to_say(self, BELAY_SNAPSHOT_JSON, "{\"rank\":1,\"kind\":\"stream_busy\"");
    if (self->rank == 1)
        app_end_busy();
    trial_finish(&t);
}

static void one_rank_has_not_launched_its_graph(job_rank *self)
{
    trial t = trial_sum(self, 1000, 3);
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    expect_cuda(cudaStreamBeginCapture(self->opts.stream, cudaStreamCaptureModeGlobal));
    expect_posted(trial_post(&t, self->comm, &self->opts));
    expect_cuda(cudaStreamEndCapture(self->opts.stream, &graph));
    expect_cuda(cudaGraphInstantiate(&executable, graph, 0));
    if (self->rank == 0)
        expect_cuda(cudaGraphLaunch(executable, self->opts.stream));
    expect_status_to_say(self, BELAY_SNAPSHOT_TEXT, "has not launched replay #0 of captured");
    if (self->rank == 1)
        expect_cuda(cudaGraphLaunch(executable, self->opts.stream));
    expect_stream_drains(self);
    expect_status_to_say(self, BELAY_SNAPSHOT_TIMELINE, "replay #0 of captured allreduce");
    expect_cuda(cudaGraphExecDestroy(executable));
    expect_cuda(cudaGraphDestroy(graph));
    trial_finish(&t);
}

static void get_stuck_in_each_way(job_rank *self)
{
    app_kernels_load();
    one_rank_has_not_posted(self);
    one_stream_is_busy(self);
    if (engine_is(self, "kernel"))
        one_rank_has_not_launched_its_graph(self);
    expect_status_to_say(self, BELAY_SNAPSHOT_TEXT, "healthy: 2 ranks");
}

TEST_WITHIN(status_names_the_rank_that_holds_up_a_stream, 60)
{
    run_on_each_engine("aa", get_stuck_in_each_way);
}
