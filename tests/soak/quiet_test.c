/* No fault, so no verdict: 32 ranks on two cores, with the default timeouts and an operation a
 * second. SOAK_SECONDS says for how long, and SOAK_SPINNERS how many busy loops share the cores. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/board.h"
#include "harness/process.h"
#include "harness/trial.h"
#include "soak/knob.h"

#define HOSTS "aaaaaaaabbbbbbbbccccccccdddddddd"
#define SECONDS_MAX 86400
#define SPINNERS_MAX 64

typedef struct tally {
    atomic_int rail_losses;
    atomic_llong cpu_ms;
    atomic_llong longest_ms;
} tally;

static void count_loss(belay_comm *comm, const belay_rail_event *event, void *arg)
{
    (void)comm;
    ((tally *)arg)->rail_losses += event->state == BELAY_RAIL_DOWN;
}

static void work_lightly(job_rank *self)
{
    tally *all = job_scratch(self->job);
    int seconds = *(const int *)self->arg;
    expect_status(belay_comm_on_rail(self->comm, count_loss, all), BELAY_OK);
    int64_t start = now_ms();
    for (int step = 0; step < seconds; step++) {
        int64_t posted = now_ms();
        trial t = trial_plain(self, (operation_kind)(step % DO_KINDS), 16, (uint64_t)step);
        expect_posted(trial_post(&t, self->comm, &self->opts));
        expect_status(belay_wait(t.token, BELAY_FOREVER), BELAY_OK);
        if (self->rank == 0 && now_ms() - posted > all->longest_ms)
            all->longest_ms = now_ms() - posted;
        trial_finish(&t);
        int64_t rest = start + 1000 * (int64_t)(step + 1) - now_ms();
        sleep_ms(rest > 0 ? rest : 0);
    }
    expect_healthy(self);
    all->cpu_ms += process_cpu_ms();
    job_put(self->job, "done", 1);
}

static void keep_to_two_cores(void)
{
    cpu_set_t cores;
    expect(sched_getaffinity(0, sizeof cores, &cores) == 0);
    for (int core = 0; CPU_COUNT(&cores) > 2; core++)
        CPU_CLR(core, &cores);
    expect(sched_setaffinity(0, sizeof cores, &cores) == 0);
}

static pid_t start_spinner(void)
{
    pid_t pid = fork_at_rest();
    if (pid)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;)
        (void)now_ms();
}

/* The mean of the machine's load average, until rank 0 is done. */
static double watch_load(job *j, double *peak)
{
    double sum = 0;
    int samples = 0;
    for (uint64_t done; !samples || !job_peek(j, 0, "done", &done); samples++) {
        double load;
        expect(getloadavg(&load, 1) == 1);
        sum += load;
        *peak = load > *peak ? load : *peak;
        job_supervise(j);
        sleep_ms(250);
    }
    return sum / samples;
}

TEST_WITHIN(nobody_is_blamed_on_two_busy_cores, SECONDS_MAX + 600)
{
    int seconds = knob("SOAK_SECONDS", 1, 1, SECONDS_MAX);
    int spinner_count = knob("SOAK_SPINNERS", 2, 0, SPINNERS_MAX);
    alarm((unsigned)(seconds + 120 * check_slowdown()));
    keep_to_two_cores();
    pid_t spinners[SPINNERS_MAX];
    for (int i = 0; i < spinner_count; i++)
        spinners[i] = start_spinner();

    job *j = job_start(&(job_plan){.hosts = HOSTS, .run = work_lightly, .arg = &seconds});
    double peak = 0;
    double mean = watch_load(j, &peak);
    job_await_all(j, "done");
    const tally *all = job_scratch(j);
    printf("%d s, no rank blamed; %d rails lost; slowest operation %lld ms; load average %.1f, at "
           "most %.1f; the ranks used %.1f s of CPU\n",
           seconds, all->rail_losses, all->longest_ms, mean, peak, (double)all->cpu_ms / 1000);
    expect_equal(all->rail_losses, 0);
    job_finish(j);

    for (int i = 0; i < spinner_count; i++)
        expect(kill(spinners[i], SIGKILL) == 0 && waitpid(spinners[i], NULL, 0) == spinners[i]);
}
