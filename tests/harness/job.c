#include "harness/job.h"

#include <arpa/inet.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/board.h"

#define JOBS_MAX 4
#define EXIT_SKIPPED 77

static job *running[JOBS_MAX];

static void reap(job *j)
{
    for (int rank = 0; rank < j->size; rank++)
        if (j->seats[rank].pid)
            kill(j->seats[rank].pid, SIGKILL);
    for (int rank = 0; rank < j->size; rank++)
        if (j->seats[rank].pid)
            waitpid(j->seats[rank].pid, NULL, 0);
}

/* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): by then the case is lost, and this says why */
static void explain_and_end_jobs(void)
{
    for (int i = 0; i < JOBS_MAX; i++) {
        job *j = running[i];
        if (!j)
            continue;
        running[i] = NULL;
        dprintf(STDERR_FILENO, "job of %d on hosts %s, %s buffers, options \"%s\":\n", j->size,
                j->plan.hosts ? j->plan.hosts : "a...", j->plan.on_gpu ? "device" : "host",
                j->plan.options ? j->plan.options : "");
        for (int rank = 0; rank < j->size; rank++)
            board_print_seat(j, rank);
        reap(j);
    }
}

static void on_time_out(int number)
{
    explain_and_end_jobs();
    signal(number, SIG_DFL);
    raise(number);
}
/* NOLINTEND(bugprone-signal-handler,cert-sig30-c) */

/* A socket that is bound but never listens keeps the port from everyone who asks for a free one,
 * yet lets the root listen on it. */
static void reserve_root_port(job *j)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    expect(fd >= 0);
    expect(bind(fd, (struct sockaddr *)&address, length) == 0);
    expect(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0);
    expect(getsockname(fd, (struct sockaddr *)&address, &length) == 0);
    j->root_reservation = fd;
    j->root_port = ntohs(address.sin_port);
}

static job **find_running(const job *j)
{
    for (int i = 0; i < JOBS_MAX; i++)
        if (running[i] == j)
            return &running[i];
    fail("at most %d jobs can run at once", JOBS_MAX);
}

job *job_start(const job_plan *plan)
{
    job *j = mmap(NULL, sizeof *j, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    expect(j != MAP_FAILED);
    j->plan = *plan;
    j->parent = getpid();
    j->size = plan->hosts ? (int)strlen(plan->hosts) : plan->ranks;
    expect(j->size >= 1 && j->size <= JOB_RANKS_MAX);

    unsigned long long secret[2];
    expect(getrandom(secret, sizeof secret, 0) == sizeof secret);
    snprintf(j->secret, sizeof j->secret, "%016llx%016llx", secret[0], secret[1]);
    reserve_root_port(j);

    *find_running(NULL) = j;
    check_on_failure(explain_and_end_jobs);
    signal(SIGALRM, on_time_out);
    for (int rank = 0; rank < j->size; rank++)
        if (!(plan->held_back >> rank & 1))
            job_start_rank(j, rank);
    return j;
}

void job_start_rank(job *j, int rank)
{
    expect(!j->seats[rank].pid);
    fflush(NULL);
    pid_t child = fork();
    expect(child >= 0);
    if (child == 0)
        rank_main(j, rank);
    j->seats[rank].pid = child;
}

static void judge_exit(job *j, int rank, const siginfo_t *end)
{
    if (end->si_code != CLD_EXITED) {
        if (end->si_status != SIGKILL || !j->seats[rank].killed)
            fail("rank %d died: %s", rank, strsignal(end->si_status));
    } else if (end->si_status == EXIT_SKIPPED) {
        reap(j);
        _exit(EXIT_SKIPPED);
    } else if (end->si_status != 0) {
        fail("rank %d failed with exit code %d", rank, end->si_status);
    }
}

void job_supervise(job *j)
{
    for (int rank = 0; rank < j->size; rank++) {
        board_seat *seat = &j->seats[rank];
        if (!seat->pid || seat->ended)
            continue;
        /* Left unreaped until the job is over, so that no other process can get its pid. */
        siginfo_t end = {0};
        expect(waitid(P_PID, (id_t)seat->pid, &end, WEXITED | WNOHANG | WNOWAIT) == 0);
        if (!end.si_pid)
            continue;
        judge_exit(j, rank, &end);
        seat->ended = true;
        board_announce_change(j);
    }
}

void job_finish(job *j)
{
    for (int rank = 0; rank < j->size; rank++)
        if (j->seats[rank].pid)
            job_await_exit(j, rank);
    *find_running(j) = NULL;
    reap(j);
    close(j->root_reservation);
    munmap(j, sizeof *j);
}

void job_run(const job_plan *plan)
{
    job_finish(job_start(plan));
}

pid_t job_pid(const job *j, int rank)
{
    return j->seats[rank].pid;
}

int job_host_count(const job *j)
{
    int count = 1;
    for (const char *host = j->plan.hosts; host && host[1]; host++)
        count += !strchr(host + 1, *host);
    return count;
}

int job_root_port(const job *j)
{
    return j->root_port;
}

static void send_signal(job *j, int rank, int number)
{
    pid_t pid = job_pid(j, rank);
    expect(pid > 0);
    expect(kill(pid, number) == 0);
}

static bool thread_runs(const char *stat_path)
{
    char text[256] = "";
    FILE *file = fopen(stat_path, "re");
    if (!file)
        return false;
    const char *name_end = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    return name_end && !strchr("TtZX", name_end[2]);
}

static bool any_thread_runs(pid_t pid)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", (int)pid);
    glob_t threads;
    expect(glob(pattern, GLOB_NOSORT, NULL, &threads) == 0);
    bool runs = false;
    for (size_t i = 0; i < threads.gl_pathc && !runs; i++)
        runs = thread_runs(threads.gl_pathv[i]);
    globfree(&threads);
    return runs;
}

void job_kill(job *j, int rank)
{
    j->seats[rank].killed = true;
    send_signal(j, rank, SIGKILL);
    board_announce_change(j);
    job_await_exit(j, rank);
}

void job_stop(job *j, int rank)
{
    pid_t pid = job_pid(j, rank);
    expect(pid != getpid());
    send_signal(j, rank, SIGSTOP);
    while (any_thread_runs(pid))
        sleep_ms(1);
    j->seats[rank].stopped = true;
    board_announce_change(j);
}

void job_resume(job *j, int rank)
{
    j->seats[rank].stopped = false;
    send_signal(j, rank, SIGCONT);
}
