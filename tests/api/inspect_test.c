/* The calls of belay/inspect.h. What they say of a job is tested through the tool. */
#include <stdio.h>
#include <unistd.h>

#include "harness/expect.h"
#include "harness/process.h"

TEST(bad_arguments_are_refused_by_name)
{
    belay_snapshot *snapshot;
    belay_snapshot_opts opts = {.size = sizeof opts, .job = "no such job"};
    expect_refused(belay_snapshot_take(&opts, &snapshot), BELAY_ERR_STALE, "no such job");
    expect(!snapshot);
    expect_refused(belay_snapshot_take(&opts, NULL), BELAY_ERR_INVALID, "snapshot");
    opts.stuck_after_ms = -1;
    expect_refused(belay_snapshot_take(&opts, &snapshot), BELAY_ERR_INVALID, "stuck_after_ms");
    opts.flags = 2;
    expect_refused(belay_snapshot_take(&opts, &snapshot), BELAY_ERR_INVALID, "flags");
    opts.size = 0;
    expect_refused(belay_snapshot_take(&opts, &snapshot), BELAY_ERR_INVALID, "size");
    expect_refused(belay_snapshot_load(NULL, 1, &snapshot), BELAY_ERR_INVALID, "paths");
    expect_refused(belay_snapshot_load((const char *[]){NULL}, 1, &snapshot), BELAY_ERR_INVALID,
                   "paths[0]");
    expect_refused(belay_snapshot_is_healthy(NULL), BELAY_ERR_INVALID, "snapshot");
    expect(!belay_snapshot_write(NULL, BELAY_SNAPSHOT_TEXT));
    belay_snapshot_free(NULL);
}

TEST(a_snapshot_of_no_dump_is_not_healthy_and_has_only_gaps)
{
    belay_snapshot *snapshot;
    expect_status(belay_snapshot_load((const char *[]){"/dev/null"}, 1, &snapshot), BELAY_OK);
    expect_equal(belay_snapshot_is_healthy(snapshot), 0);
    expect_contains(belay_snapshot_write(snapshot, BELAY_SNAPSHOT_GAPS), "is not a file");
    expect(!belay_snapshot_write(snapshot, BELAY_SNAPSHOT_TEXT));
    expect(!belay_snapshot_write(snapshot, (belay_snapshot_form)99));
    expect_contains(belay_last_error(), "99");
    belay_snapshot_free(snapshot);
}

static void ask_often(job_rank *self)
{
    char pid[16];
    snprintf(pid, sizeof pid, "%d", (int)getpid());
    belay_snapshot_opts opts = {sizeof opts, BELAY_SNAPSHOT_HISTORY, pid, PATIENCE_MS};
    int descriptors = process_holdings().descriptors;
    for (int round = 0; round < 20; round++) {
        belay_token tokens[100];
        for (int i = 0; i < 100; i++)
            expect_posted(belay_barrier(self->comm, NULL, &tokens[i]));
        if (self->rank == 0) {
            belay_snapshot *snapshot;
            expect_status(belay_snapshot_take(&opts, &snapshot), BELAY_OK);
            expect_contains(belay_snapshot_write(snapshot, BELAY_SNAPSHOT_TIMELINE), "barrier #");
            belay_snapshot_free(snapshot);
        }
        expect_ok(tokens[99]);
    }
    rank_meet(self);
    /* The root of create may have closed since. */
    expect_eventually(process_holdings().descriptors <= descriptors);
    belay_comm_stats stats = {.size = sizeof stats};
    expect_status(belay_comm_get_stats(self->comm, &stats), BELAY_OK);
    expect_equal(stats.strangers, 0);
    expect_healthy(self);
    rank_meet(self);
}

TEST(being_asked_in_the_middle_of_its_work_costs_a_job_nothing_that_lasts)
{
    job_run(&(job_plan){.ranks = 2, .run = ask_often});
}
