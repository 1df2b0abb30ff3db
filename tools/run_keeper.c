#include "run_keeper.h"

#include "cli.h"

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
static void become_rank(const keeper_plan *plan, int local_rank, pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent || setpgid(0, 0) != 0)
        return;

    int rank = plan->first_rank + local_rank;
    int input = rank == 0 ? STDIN_FILENO : open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (input < 0 || dup2(input, STDIN_FILENO) < 0 ||
        dup2(plan->output[local_rank][0], STDOUT_FILENO) < 0 ||
        dup2(plan->output[local_rank][1], STDERR_FILENO) < 0)
        return;
    if (!set_number_variable("BELAY_RANK", rank) ||
        !set_number_variable("LOCAL_RANK", local_rank) ||
        !set_number_variable("LOCAL_WORLD_SIZE", plan->count))
        return;

    /* A shell script starts its background jobs with these two ignored. */
    signal(SIGINT, SIG_DFL);
    signal(SIGQUIT, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(plan->command[0], plan->command);
}

/* Returns 0 once the rank's program runs, or an errno. */
static int start_rank(keeper *self, int local_rank)
{
    int failure[2];
    if (pipe2(failure, O_CLOEXEC) != 0)
        return errno;

    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        become_rank(self->plan, local_rank, parent);
        int reason = errno;
        _exit(write(failure[1], &reason, sizeof reason) < 0 ? EXIT_FAILURE : 127);
    }
    int error = pid < 0 ? errno : 0;
    close(failure[1]);
    if (pid > 0 && read(failure[0], &error, sizeof error) < 0)
        error = errno;
    close(failure[0]);
    close(self->plan->output[local_rank][0]);
    close(self->plan->output[local_rank][1]);
    if (error)
        return error;

    self->ranks[local_rank] = pid;
    self->running++;
    return 0;
}

static void report(const keeper *self, rank_report news)
{
    send(self->plan->launcher, &news, sizeof news, MSG_NOSIGNAL);
}

static void signal_ranks(const keeper *self, int number)
{
    for (int i = 0; i < self->plan->count; i++)
        if (self->ranks[i] && killpg(self->ranks[i], number) != 0)
            kill(self->ranks[i], number);
}

static void reap(keeper *self)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (int i = 0; i < self->plan->count; i++) {
            if (self->ranks[i] != pid)
                continue;
            self->ranks[i] = 0;
            self->running--;
            report(self, (rank_report){.local_rank = i, .pid = pid, .wait_status = status});
        }
    }
}

/* Returns when the ranks have ended or the launcher is gone. */
static void watch(keeper *self, int child_signals)
{
    struct pollfd sources[] = {{.fd = child_signals, .events = POLLIN},
                               {.fd = self->plan->launcher, .events = POLLIN}};
    while (self->running) {
        if (poll(sources, 2, -1) < 0)
            continue;
        struct signalfd_siginfo ended;
        if (sources[0].revents && read(child_signals, &ended, sizeof ended) > 0)
            reap(self);
        if (!sources[1].revents)
            continue;
        unsigned char number;
        if (recv(self->plan->launcher, &number, 1, 0) != 1)
            return;
        signal_ranks(self, number);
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

    while (!error && self.running < plan->count)
        error = start_rank(&self, self.running);
    if (error)
        report(&self, (rank_report){.local_rank = self.running, .start_error = error});
    else
        watch(&self, child_signals);

    signal_ranks(&self, SIGKILL);
    end_descendants();
    _exit(EXIT_SUCCESS);
}
