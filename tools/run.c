/* belay run: starts this machine's ranks under a keeper, relays their output and the user's
 * signals, reports how each ends, and has those that die replaced. */
#include "cli.h"
#include "run_environment.h"
#include "run_hooks.h"
#include "run_keeper.h"
#include "run_relay.h"
#include "run_respawn.h"
#include "run_signals.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_LAUNCHER_FAILED 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNALLED 128

typedef struct job {
    const run_request *asked;
    keeper_plan plan;
    int keeper; /* the socket to it */
    relay streams[LOCAL_RANKS_MAX][2];
    respawner respawner;
    int status;
} job;

run_hooks launcher_hooks;

static bool open_streams(job *self)
{
    for (int i = 0; i < self->asked->ranks; i++) {
        for (int kind = 0; kind < 2; kind++) {
            int ends[2];
            if (pipe2(ends, O_CLOEXEC) != 0 || fcntl(ends[0], F_SETFL, O_NONBLOCK) != 0)
                return false;
            relay *stream = &self->streams[i][kind];
            *stream = (relay){.from = ends[0], .to = STDOUT_FILENO + kind};
            if (!self->asked->no_prefix)
                snprintf(stream->prefix, sizeof stream->prefix, "[%d] ",
                         run_first_rank(self->asked) + i);
            self->plan.output[i][kind] = ends[1];
        }
    }
    return true;
}

/* Returns its pid, or -1. */
static pid_t start_keeper(job *self)
{
    int ends[2];
    /* If the keeper is killed, what the ranks leave behind comes to this process. */
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;

    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    signal(SIGCHLD, SIG_DFL);
    pid_t pid = fork();
    if (pid < 0)
        return -1;
    for (int i = 0; i < self->asked->ranks; i++)
        for (int kind = 0; kind < 2; kind++)
            close(pid ? self->plan.output[i][kind] : self->streams[i][kind].from);
    if (pid == 0) {
        close(ends[0]);
        self->plan.launcher = ends[1];
        keeper_main(&self->plan);
    }

    close(ends[1]);
    self->keeper = ends[0];
    signals_forward_to(self->keeper);
    sigemptyset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    return pid;
}

static void note_status(job *self, int status)
{
    if (!self->status)
        self->status = status;
}

/* Says how the process ended, and gives the exit status that stands for that. */
static int announce(const job *self, const rank_report *news)
{
    int rank = run_first_rank(self->asked) + news->local_rank;
    int status = news->wait_status;
    if (news->start_error) {
        cli_say("cannot start \"%s\": %s", self->asked->command[0], strerror(news->start_error));
        return news->start_error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    }
    if (launcher_hooks.after_end)
        launcher_hooks.after_end(rank, news->pid, status);
    if (WIFSIGNALED(status)) {
        cli_say("rank %d (pid %d) was killed by signal %d (%s)", rank, news->pid, WTERMSIG(status),
                strsignal(WTERMSIG(status)));
        return EXIT_SIGNALLED + WTERMSIG(status);
    }
    if (WEXITSTATUS(status) || !self->asked->quiet)
        cli_say("rank %d (pid %d) exited with status %d", rank, news->pid, WEXITSTATUS(status));
    return WEXITSTATUS(status);
}

static void update_respawner(job *self)
{
    for (int i = 0; i < self->asked->ranks; i++) {
        if (members_has_file(&self->plan.members, i))
            respawner_note_joined(&self->respawner, i);
        /* A replacement would die of the broken pipe in its turn. */
        if (self->streams[i][0].error == EPIPE || self->streams[i][1].error == EPIPE)
            respawner_stop(&self->respawner);
    }
    if (signals_ask_to_end())
        respawner_stop(&self->respawner);
}

static void take_report(job *self, const rank_report *news)
{
    int local_rank = news->local_rank;
    for (int kind = 0; kind < 2; kind++)
        relay_pump(&self->streams[local_rank][kind]);
    bool has_begun = !news->start_error || self->respawner.places[local_rank].respawns;
    if (!self->asked->respawns || !has_begun) {
        note_status(self, announce(self, news));
        return;
    }

    for (int kind = 0; kind < 2; kind++)
        relay_end_line(&self->streams[local_rank][kind]);
    int status = announce(self, news);
    update_respawner(self);
    respawn_ruling ruling = respawner_note_end(&self->respawner, local_rank, status, seconds_now());
    if (ruling == RESPAWN_OVER_LIMIT)
        cli_say("rank %d is not replaced again: --max-respawns is %d",
                run_first_rank(self->asked) + local_rank, self->asked->max_respawns);
    if (ruling != RESPAWN_DUE)
        note_status(self, status);
}

static void replace(job *self, int local_rank)
{
    keeper_order order = {local_rank, self->respawner.places[local_rank].respawns};
    members_pass_on(&self->plan.members, local_rank);
    cli_say("replacing rank %d (%d of at most %d)", run_first_rank(self->asked) + local_rank,
            order.respawn, self->asked->max_respawns);
    /* If the keeper has gone, `follow` finds out. */
    TEMP_FAILURE_RETRY(send(self->keeper, &order, sizeof order, MSG_NOSIGNAL));
}

/* Starts the replacements that are due, or ends the job. Gives the timeout for poll. */
static int respawn(job *self)
{
    double now = seconds_now();
    if (now >= respawner_next_time(&self->respawner) || signals_ask_to_end())
        update_respawner(self);
    for (int local_rank; (local_rank = respawner_take_due(&self->respawner, now)) >= 0;)
        replace(self, local_rank);

    if (respawner_take_end(&self->respawner, now)) {
        for (int i = 0; i < self->asked->ranks; i++)
            if (self->respawner.places[i].state == PLACE_JOINING)
                cli_say("ending the replacement for rank %d: the job is over",
                        run_first_rank(self->asked) + i);
        note_status(self, respawner_final_status(&self->respawner));
        shutdown(self->keeper, SHUT_WR);
    }
    double next = respawner_next_time(&self->respawner);
    return isinf(next) ? -1 : (int)ceil(1000 * fmax(next - now, 0));
}

/* Returns when the keeper has gone. */
static void follow(job *self)
{
    int streams = 2 * self->asked->ranks;
    struct pollfd sources[2 * LOCAL_RANKS_MAX + 1];
    for (;;) {
        int timeout_ms = self->asked->respawns ? respawn(self) : -1;
        for (int i = 0; i < streams; i++)
            sources[i] = (struct pollfd){.fd = self->streams[i / 2][i % 2].from, .events = POLLIN};
        sources[streams] = (struct pollfd){.fd = self->keeper, .events = POLLIN};
        if (poll(sources, (nfds_t)streams + 1, timeout_ms) < 0)
            continue;

        for (int i = 0; i < streams; i++)
            if (sources[i].revents)
                relay_pump(&self->streams[i / 2][i % 2]);
        if (!sources[streams].revents)
            continue;
        rank_report news;
        ssize_t got = TEMP_FAILURE_RETRY(recv(self->keeper, &news, sizeof news, 0));
        /* A keeper that leaves a signal unread gives ECONNRESET once, ahead of its last reports. */
        if (got == (ssize_t)sizeof news)
            take_report(self, &news);
        else if (got >= 0 || errno != ECONNRESET)
            return;
    }
}

static void finish(job *self, pid_t keeper)
{
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(keeper, &status, 0)) != keeper || status != 0) {
        end_descendants();
        cli_say("the ranks' keeper (pid %d) died, and the ranks with it", keeper);
        note_status(self, EXIT_LAUNCHER_FAILED);
    }

    int error = 0;
    for (int i = 0; i < 2 * self->asked->ranks; i++) {
        relay *stream = &self->streams[i / 2][i % 2];
        relay_pump(stream);
        relay_close(stream);
        if (stream->error && stream->error != EPIPE)
            error = stream->error;
    }
    if (error) {
        cli_say("some of the ranks' output was lost: %s", strerror(error));
        note_status(self, EXIT_LAUNCHER_FAILED);
    }
}

int run_command(int argc, char **argv)
{
    run_request asked;
    if (!run_request_read(argc, argv, &asked))
        return cli_usage_error();
    if (asked.wants_help)
        return EXIT_SUCCESS;

    job self = {.asked = &asked, .plan.asked = &asked};
    if (!environment_set_for_job(&asked) ||
        (asked.respawns && !members_make_folder(&self.plan.members)))
        return EXIT_LAUNCHER_FAILED;
    respawner_init(&self.respawner, &asked, seconds_now());

    pid_t keeper = open_streams(&self) ? start_keeper(&self) : -1;
    if (keeper < 0) {
        cli_say("cannot start the job: %s", strerror(errno));
        note_status(&self, EXIT_LAUNCHER_FAILED);
    } else {
        follow(&self);
        finish(&self, keeper);
    }
    members_remove_folder(&self.plan.members);
    return self.status;
}
