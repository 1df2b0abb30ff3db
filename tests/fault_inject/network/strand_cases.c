/* Faults of TCP rails whose large chunks move on threads and connections of their own. */
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "strike.h"

#define THREADS 2

static const cable first = {.host = 1, .rail = 0};

static int tcp_threads_of(const drill *d, int rank)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/comm", (int)job_pid(d->job, rank));
    glob_t found;
    expect_equal(glob(pattern, 0, NULL, &found), 0);
    int count = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char name[32];
        FILE *file = fopen(found.gl_pathv[i], "r");
        if (!file)
            continue;
        count += fgets(name, sizeof name, file) && strcmp(name, "belay-tcp\n") == 0;
        fclose(file);
    }
    globfree(&found);
    return count;
}

static void expect_threads_on(const drill *d, int rails)
{
    for (int rank = 0; rank < d->size; rank++)
        expect_eventually(tcp_threads_of(d, rank) == rails * THREADS);
}

static drill *start(drill_plan plan)
{
    plan.options = "tcp_threads=2";
    drill *d = drill_start(&plan);
    drill_switch_to(d, WORK_IN_PLACE);
    expect_threads_on(d, plan.rails);
    return d;
}

TEST(a_rails_threads_go_and_come_back_with_it)
{
    drill *d = start((drill_plan){.rails = 2});
    strike(d, first, FAULT_BLACK_HOLE);
    drill_await_rounds(d, 1);
    expect_losses(d, first, 1);
    expect_replays(d, first);
    expect_threads_on(d, 1);

    mend(d, first, FAULT_BLACK_HOLE);
    expect_carrying(d, first);
    expect_threads_on(d, 2);
    drill_finish(d);
}

/* Small frames and pings still pass on the first connection, and no other rail is a witness. */
TEST(the_only_rail_is_given_up_when_just_its_threads_are_stuck)
{
    drill *d = start((drill_plan){.rails = 1});
    strike(d, first, FAULT_LARGE_FRAMES_LOST);
    expect_eventually(drill_rail(d, 0, 1, first.rail).failovers >= 1);
    mend(d, first, FAULT_LARGE_FRAMES_LOST);
    drill_await_rounds(d, 1);
    expect_carrying(d, first);
    drill_finish(d);
}

TEST(a_reset_of_a_rail_with_threads_is_survived)
{
    drill *d = start((drill_plan){.rails = 2});
    expect_failover_and_back(d, first, FAULT_RESET);
    expect_threads_on(d, 2);
    drill_finish(d);
}

TEST(a_stopped_peer_costs_no_rail_with_threads)
{
    drill *d = start((drill_plan){.rails = 2});
    choke(d, first);
    job_stop(d->job, 1);
    unchoke(d, first);
    sleep_ms(this_medium.rail_timeout_ms + 750);
    job_resume(d->job, 1);

    drill_await_rounds(d, 1);
    expect_losses(d, first, 0);
    drill_finish(d);
}

TEST(the_threads_end_with_the_failure_of_their_communicator)
{
    drill *d = start((drill_plan){.rails = 2, .expects_failure = true});
    choke(d, first);
    job_kill(d->job, 1);

    const drill_failure *failure = drill_await_failure(d, 0);
    expect_equal(failure->cause, BELAY_ERR_PEER_DEAD);
    expect_equal(failure->blamed, 1);
    expect_eventually(tcp_threads_of(d, 0) == 0);
    drill_finish(d);
}
