#include "run_keeper.h"

#include "run_environment.h"
#include "run_hooks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct keeper {
    const keeper_plan *plan;
    pid_t ranks[LOCAL_RANKS_MAX]; /* 0 once reaped */
    int running;
} keeper;

/* A child's pid cannot pass to another process before it is reaped, so this has no race. */
static bool is_child(pid_t pid)
{
    siginfo_t info;
    return pid > 0 && waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static int kill_children(void)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    int killed = 0;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        killed += is_child(pid) && kill(pid, SIGKILL) == 0;
    }
    closedir(processes);
    return killed;
}

void end_descendants(void)
{
    /* Each generation becomes our children when its parents die. */
    for (int killed; (killed = kill_children()) > 0;)
        while (killed--)
            TEMP_FAILURE_RETRY(wait(NULL));
}

/* Returns only on failure, with errno set. */
static void become_rank(const keeper_plan *plan, const keeper_order *order, pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent || setpgid(0, 0) != 0)
        return;

    int local_rank = order->local_rank;
    int rank = run_first_rank(plan->asked) + local_rank;
    int input = rank == 0 ? STDIN_FILENO : open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (input < 0 || dup2(input, STDIN_FILENO) < 0 ||
        dup2(plan->output[local_rank][0], STDOUT_FILENO) < 0 ||
        dup2(plan->output[local_rank][1], STDERR_FILENO) < 0)
        return;
    if (!environment_set_for_rank(plan->asked, local_rank, order->respawn) ||
        !members_set_variable(&plan->members, local_rank))
        return;

    if (launcher_hooks.before_start && !launcher_hooks.before_start(rank))
        return;

    /* A shell script starts its background jobs with these two ignored. */
    signal(SIGINT, SIG_DFL);
    signal(SIGQUIT, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(plan->asked->command[0], plan->asked->command);
}

/* Returns 0 once the rank's program runs, or an errno. */
static int start_rank(keeper *self, const keeper_order *order)
{
    int local_rank = order->local_rank;
    int failure[2];
    if (pipe2(failure, O_CLOEXEC) != 0)
        return errno;

    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        become_rank(self->plan, order, parent);
        int reason = errno;
        _exit(write(failure[1], &reason, sizeof reason) < 0 ? EXIT_FAILURE : 127);
    }
    int error = pid < 0 ? errno : 0;
    close(failure[1]);
    if (pid > 0 && read(failure[0], &error, sizeof error) < 0)
        error = errno;
    close(failure[0]);
    for (int kind = 0; kind < 2 && !self->plan->asked->respawns; kind++)
        close(self->plan->output[local_rank][kind]);
    if (error)
        return error;

    self->ranks[local_rank] = pid;
    self->running++;
    if (launcher_hooks.after_start)
        launcher_hooks.after_start(run_first_rank(self->plan->asked) + local_rank, pid);
    return 0;
}

static void report(const keeper *self, rank_report news)
{
    send(self->plan->launcher, &news, sizeof news, MSG_NOSIGNAL);
}

static void signal_ranks(const keeper *self, int number)
{
    for (int i = 0; i < self->plan->asked->ranks; i++)
        if (self->ranks[i] && killpg(self->ranks[i], number) != 0)
            kill(self->ranks[i], number);
}

/* Leaves it unreaped. 0 if there is none. */
static pid_t find_ended_child(bool *has_failed)
{
    siginfo_t info = {0};
    waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT);
    *has_failed = info.si_status != 0;
    return info.si_pid;
}

static void reap(keeper *self)
{
    bool has_failed;
    const run_request *asked = self->plan->asked;
    for (pid_t pid; (pid = find_ended_child(&has_failed)) > 0;) {
        int local_rank = 0;
        while (local_rank < asked->ranks && self->ranks[local_rank] != pid)
            local_rank++;
        bool is_rank = local_rank < asked->ranks;
        /* What it leaves would hold its GPU, or its place in the job, against the replacement.
         * Until it is reaped, no other group can have its number. */
        if (is_rank && has_failed && asked->respawns)
            killpg(pid, SIGKILL);

        int status = 0;
        waitpid(pid, &status, 0);
        if (!is_rank)
            continue;
        self->ranks[local_rank] = 0;
        self->running--;
        report(self, (rank_report){.local_rank = local_rank, .pid = pid, .wait_status = status});
    }
}

/* False if the launcher has no more to say. */
static bool obey(keeper *self)
{
    union {
        unsigned char signal;
        keeper_order order;
    } message;
    ssize_t got = recv(self->plan->launcher, &message, sizeof message, 0);
    if (got == 1) {
        signal_ranks(self, message.signal);
        return true;
    }
    if (got != (ssize_t)sizeof message.order)
        return false;

    int error = start_rank(self, &message.order);
    if (error)
        report(self, (rank_report){.local_rank = message.order.local_rank, .start_error = error});
    return true;
}

/* Returns when the ranks have ended or the launcher is gone. */
static void watch(keeper *self, int child_signals)
{
    struct pollfd sources[] = {{.fd = child_signals, .events = POLLIN},
                               {.fd = self->plan->launcher, .events = POLLIN}};
    while (self->running || self->plan->asked->respawns) {
        if (poll(sources, 2, -1) < 0)
            continue;
        struct signalfd_siginfo ended;
        if (sources[0].revents && read(child_signals, &ended, sizeof ended) > 0)
            reap(self);
        if (sources[1].revents && !obey(self))
            return;
    }
}

void keeper_main(const keeper_plan *plan)
{
    keeper self = {.plan = plan};
    /* Whoever kills every "belay" by name must not hit the one that cleans up. */
    prctl(PR_SET_NAME, "rank-keeper");

    sigset_t child_ended;
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    int child_signals = signalfd(-1, &child_ended, SFD_CLOEXEC);
    bool ready = child_signals >= 0 && setsid() >= 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
    int error = ready ? 0 : errno;

    while (!error && self.running < plan->asked->ranks)
        error = start_rank(&self, &(keeper_order){.local_rank = self.running});
    if (error)
        report(&self, (rank_report){.local_rank = self.running, .start_error = error});
    else
        watch(&self, child_signals);

    signal_ranks(&self, SIGKILL);
    end_descendants();
    members_remove_folder(&plan->members);
    _exit(EXIT_SUCCESS);
}
