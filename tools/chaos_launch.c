#include "chaos_launch.h"

#include "cli.h"
#include "run_hooks.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The network is new, so every port is free. */
#define ROOT_PORT 29400
#define FEED_BYTES (1 << 20)

/* For the launcher's hooks. */
static const rehearsal *current;
static pid_t launcher_pid;
static int news_pipe = -1;
static bool has_any_ended;

__attribute__((format(printf, 2, 3))) static bool set_variable(const char *variable,
                                                               const char *format, ...)
{
    char value[256];
    va_list args;
    va_start(args, format);
    vsnprintf(value, sizeof value, format, args);
    va_end(args);
    return setenv(variable, value, 1) == 0;
}

static fault_text rails_of(int host)
{
    fault_text list;
    size_t used = 0;
    for (int rail = 0; rail < current->shape.rails; rail++)
        used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? "," : "",
                                 cluster_nic_name((cable){host, rail}).text);
    return list;
}

/* This process holds the other end too, so the write cannot fail. */
static void tell_conductor(rank_news news)
{
    (void)TEMP_FAILURE_RETRY(write(news_pipe, &news, sizeof news));
}

static bool move_onto_host(int rank)
{
    int host = layout_host_of(&current->shape, rank);
    return setns(cluster_namespace(current->network, host), CLONE_NEWNET) == 0 &&
           set_variable("BELAY_HOST", "host%d", host) &&
           set_variable("BELAY_RAILS", "%s", rails_of(host).text) &&
           set_variable("MASTER_ADDR", "%s", cluster_management_address(current->network, 0).text);
}

/* ---- mpirun ---- */

static bool prepare_mpirun(pid_t launcher)
{
    static const char *const unwanted[] = {"BELAY_RANK", "BELAY_SIZE", "RANK",
                                           "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"};
    static const char *const settings[][2] = {
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_plm", "rsh"},
        {"OMPI_MCA_plm_rsh_no_tree_spawn", "1"},
        {"OMPI_MCA_oob_tcp_if_include", CLUSTER_MANAGEMENT_NIC},
        {"OMPI_MCA_btl_tcp_if_include", CLUSTER_MANAGEMENT_NIC},
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "self,tcp"},
        /* It shares the topology through a file, and expects one daemon on a machine. */
        {"OMPI_MCA_rtc", "^hwloc"},
    };
    bool is_set =
        set_variable("OMPI_MCA_plm_rsh_agent", "/proc/%d/exe chaos " CHAOS_LOGIN_FLAG, launcher);
    for (size_t i = 0; i < COUNT_OF(unwanted); i++)
        is_set = is_set && unsetenv(unwanted[i]) == 0;
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        is_set = is_set && setenv(settings[i][0], settings[i][1], 1) == 0;
    for (int host = 0; host < current->shape.hosts; host++) {
        char variable[32];
        snprintf(variable, sizeof variable, "CHAOS_host%d", host);
        is_set =
            is_set && set_variable(variable, "/proc/%d/fd/%d %s", launcher,
                                   cluster_namespace(current->network, host), rails_of(host).text);
    }
    return is_set;
}

static char *join_words(char **words)
{
    char *line = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&line, &length);
    for (; stream && *words; words++)
        fprintf(stream, "%s ", *words);
    return stream && fclose(stream) == 0 ? line : NULL;
}

int chaos_login(char **words)
{
    const char *host = words[0] ? words[0] : "";
    char variable[32];
    snprintf(variable, sizeof variable, "CHAOS_%s", host);
    const char *place = getenv(variable);
    char path[64];
    char rails[64];
    if (!place || sscanf(place, "%63s %63s", path, rails) != 2) {
        cli_say(CHAOS_LOGIN_FLAG " is for the mpirun that --mpirun starts");
        return cli_usage_error();
    }

    /* MPI and its programs tell hosts apart by name. */
    int namespace = open(path, O_RDONLY | O_CLOEXEC);
    char *line = join_words(words + 1);
    if (namespace >= 0 && line && setns(namespace, CLONE_NEWNET) == 0 &&
        unshare(CLONE_NEWUTS) == 0 && sethostname(host, strlen(host)) == 0 &&
        setenv("BELAY_HOST", host, 1) == 0 && setenv("BELAY_RAILS", rails, 1) == 0)
        execl("/bin/sh", "sh", "-c", line, NULL);
    cli_say("cannot run a command on %s: %s", host, strerror(errno));
    free(line);
    return EXIT_CHAOS_FAILED;
}

/* ---- The launcher ---- */

static bool before_start(int rank)
{
    return current->is_mpirun ? prepare_mpirun(launcher_pid) : move_onto_host(rank);
}

static void after_start(int rank, int pid)
{
    tell_conductor((rank_news){RANK_STARTED, rank, pid, 0});
}

static void after_end(int rank, int pid, int wait_status)
{
    has_any_ended = true;
    tell_conductor((rank_news){RANK_ENDED, rank, pid, wait_status});
}

static int append(char **list, int count, char **more)
{
    while (*more)
        list[count++] = *more++;
    return count;
}

static int run_program(char **run_flags, char **command)
{
    const layout *shape = &current->shape;
    char ranks[16];
    char root[64];
    char slots[CLUSTER_HOSTS_MAX * 16] = "";
    snprintf(ranks, sizeof ranks, "%d", shape->ranks);
    snprintf(root, sizeof root, "%s:%d", cluster_management_address(current->network, 0).text,
             ROOT_PORT);
    for (int host = 0; host < shape->hosts; host++)
        snprintf(slots + strlen(slots), sizeof slots - strlen(slots), "%shost%d:%d",
                 host ? "," : "", host, __builtin_popcountll(layout_ranks_on(shape, 1U << host)));

    size_t length = 32;
    for (char **word = run_flags; *word; word++)
        length++;
    for (char **word = command; *word; word++)
        length++;
    char **words = calloc(length, sizeof *words);
    if (!words) {
        cli_say("out of memory");
        return EXIT_CHAOS_FAILED;
    }
    int count = append(words, 0, (char *[]){program_invocation_name, "--root", root, NULL});
    count = append(words, count, run_flags);
    count =
        append(words, count,
               current->is_mpirun ? (char *[]){"--no-prefix", "--quiet", "--", "mpirun", "-np",
                                               ranks, "--host", slots, "--bind-to", "none", NULL}
                                  : (char *[]){"-n", ranks, "--", NULL});
    count = append(words, count, command);

    launcher_hooks = (run_hooks){before_start, after_start, after_end};
    optind = 0;
    int status = run_command(count, words);
    free(words);
    return status;
}

/* The ranks reach the feed by way of /proc, which leaves nothing to clean up. */
static bool open_pipes(rehearsal *plan)
{
    int feed[2];
    int news[2];
    if (pipe2(feed, O_CLOEXEC | O_NONBLOCK) != 0 || pipe2(news, O_CLOEXEC) != 0)
        return false;
    /* Only a wish: a smaller pipe loses lines sooner. */
    (void)fcntl(feed[0], F_SETPIPE_SZ, FEED_BYTES);
    plan->feed = feed[0];
    plan->news = news[0];
    news_pipe = news[1];
    return fcntl(news[0], F_SETFL, O_NONBLOCK) == 0 &&
           set_variable("BELAY_FEED", "/proc/%d/fd/%d", launcher_pid, feed[1]);
}

static pid_t start_conductor(const rehearsal *plan)
{
    signal(SIGCHLD, SIG_DFL);
    pid_t pid = fork();
    if (pid != 0)
        return pid;

    /* The launcher passes the user's signals to the ranks, and the report follows their end. */
    static const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE};
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != launcher_pid)
        _exit(EXIT_CHAOS_FAILED);
    int status = conduct(plan);
    _exit(fflush(stdout) == 0 ? status : EXIT_CHAOS_FAILED);
}

static int rehearse(rehearsal *plan, char **run_flags, char **command)
{
    bool is_ready =
        open_pipes(plan) && setenv("GLOO_SOCKET_IFNAME", CLUSTER_MANAGEMENT_NIC, 1) == 0;
    pid_t conductor = is_ready ? start_conductor(plan) : -1;
    if (conductor < 0) {
        cli_say("cannot start the job: %s", strerror(errno));
        return EXIT_CHAOS_FAILED;
    }

    int launched = run_program(run_flags, command);
    tell_conductor((rank_news){.what = JOB_ENDED});
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(conductor, &status, 0)) != conductor || !WIFEXITED(status))
        return EXIT_CHAOS_FAILED;
    return WEXITSTATUS(status) == EXIT_CHAOS_FAILED && !has_any_ended ? launched
                                                                      : WEXITSTATUS(status);
}

int chaos_launch(rehearsal *plan, char **run_flags, char **command)
{
    current = plan;
    launcher_pid = getpid();
    plan->network = cluster_open(&(cluster_plan){
        .hosts = plan->shape.hosts, .rails = plan->shape.rails, .management = true});
    if (!plan->network) {
        cli_say("%s. It needs root or user namespaces, and the kernel's veth and bridge",
                cluster_problem());
        return EXIT_CHAOS_FAILED;
    }
    int status = rehearse(plan, run_flags, command);
    cluster_close(plan->network);
    return status;
}
