/* Options, launchers and the secret file. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "comm/settings.h"
#include "harness/check.h"
#include "util/refusal.h"

static const char *get(const belay_config *config, const char *name)
{
    static char value[300];
    if (belay_config_get(config, name, value, sizeof value) != BELAY_OK)
        fail("%s: %s", name, refusal_reason());
    return value;
}

static void expect_value(const belay_config *config, const char *name, const char *expected)
{
    const char *value = get(config, name);
    if (strcmp(value, expected) != 0)
        fail("%s is \"%s\", not \"%s\"", name, value, expected);
}

/* "A=1 B=2" becomes the whole environment. */
static void use_environment(const char *assignments)
{
    static char storage[1024];
    expect(clearenv() == 0);
    snprintf(storage, sizeof storage, "%s", assignments);
    for (char *word = strtok(storage, " "); word; word = strtok(NULL, " "))
        expect(putenv(word) == 0);
}

static void expect_refusal(const char *assignments, const char *part)
{
    settings all;
    use_environment(assignments);
    expect_equal(settings_resolve(NULL, &all), BELAY_ERR_INVALID);
    expect_contains(refusal_reason(), part);
}

TEST(with_nothing_set_a_process_is_a_group_of_one)
{
    settings all;
    use_environment("HOME=/nonexistent BELAY_PEER_TIMEOUT=");
    expect_equal(settings_resolve(NULL, &all), BELAY_OK);
    expect(all.rank == 0 && all.size == 1 && !all.point.root[0] && all.host[0]);
    expect(all.device == NO_DEVICE && all.gpu_blocks == 32 && all.gpu_p2p && all.transports == 7);
    expect(all.init_timeout == 300 * SECOND && all.op_timeout == 600 * SECOND);
    expect(all.peer_timeout == 10 * SECOND && all.rail_timeout == 500 * MILLISECOND);
    expect(all.max_in_flight == 256 && all.on_failure == ON_FAILURE_RELEASE && all.log == LOG_WARN);
}

TEST(case_spaces_and_units_give_the_clean_form)
{
    static const char *const rows[][3] = {
        {"op_timeout", " 1.5S\r\n", "1.5s"},
        {"op_timeout", "250 ms", "250ms"},
        {"op_timeout", ".5s", "500ms"},
        {"op_timeout", "2h", "120m"},
        {"op_timeout", "1500us", "1.5ms"},
        {"op_timeout", "Forever", "forever"},
        {" Peer-Timeout ", "100ms", "100ms"},
        {"SIZE", " 064 ", "64"},
        {"device", "NONE", "none"},
        {"device", "3", "3"},
        {"split_failure", "Together", "together"},
        {"gpu_engine", "Copy ", "copy"},
        {"gpu_p2p", "OFF", "off"},
        {"gpu_p2p", "1", "on"},
        {"transports", "TCP , shm,,tcp", "shm,tcp"},
        {"rails", " LO ", "LO"},
        {"rails", "", "all"},
        {"ports", "5000 - 5100", "5000-5100"},
        {"ports", "Any", "any"},
        {"tcp_threads", " Auto", "auto"},
        {"tcp_threads", "0", "0"},
        {"root", " [::1]:29400\n", "[::1]:29400"},
        {"name", " two\nlines %s ", "two lines %s"},
        {"on_failure", "Hold", "hold"},
        {"on_failure", "spread", "spread"},
        {"log", "DEBUG\n", "debug"},
        {"secret", "hunter2", "from the config"},
    };
    use_environment("");
    belay_config *config = belay_config_new();
    for (size_t i = 0; i < count_of(rows); i++) {
        if (belay_config_set(config, rows[i][0], rows[i][1]) != BELAY_OK)
            fail("%s", refusal_reason());
        expect_value(config, rows[i][0], rows[i][2]);
    }
    belay_config_free(config);
}

TEST(a_bad_value_is_refused_by_name_and_changes_nothing)
{
    static const char *const rows[][3] = {
        {"size", "65", "1 to 64"},
        {"size", "0", "1 to 64"},
        {"size", "4294967298", "1 to 64"},
        {"size", "2x", "\"2x\""},
        {"rank", "-1", "0 to 63"},
        {"rank", "", "0 to 63"},
        {"gpu_blocks", "65", "1 to 64"},
        {"tcp_threads", "9", "auto or a whole number from 0 to 8"},
        {"device", "-1", "CUDA ordinal"},
        {"op_timeout", "10", "unit"},
        {"op_timeout", "0s", "1ms"},
        {"op_timeout", "-1s", "duration"},
        {"op_timeout", "1,5s", "duration"},
        {"op_timeout", "1m 30s", "duration"},
        {"op_timeout", "99999999999999999999h", "1000h"},
        {"peer_timeout", "99ms", "100ms"},
        {"peer_timeout", "forever", "duration"},
        {"transports", "shm,udp", "\"udp\""},
        {"transports", ",", "one or more"},
        {"rails", "lo,eht0", "no interface \"eht0\"; there are lo"},
        {"ports", "9-8", "5000-5100"},
        {"ports", "70000", "65535"},
        {"root", "node7", "host:port"},
        {"root", "node7:0", "65535"},
        {"root", ":80", "no host name"},
        {"root", "::1:80", "[fd00::1]"},
        {"root", "tcp://node7:80", "no host name"},
        {"host", " ", "empty"},
        {"name", "0123456789012345678901234567890123456789012345678901234567890123", "63 bytes"},
        {"secret", "\n", "empty"},
        {"log", "loud", "debug"},
    };
    use_environment("");
    belay_config *config = belay_config_new();
    for (size_t i = 0; i < count_of(rows); i++) {
        char before[300];
        snprintf(before, sizeof before, "%s", get(config, rows[i][0]));
        expect_equal(belay_config_set(config, rows[i][0], rows[i][1]), BELAY_ERR_INVALID);
        expect_contains(refusal_reason(), rows[i][0]);
        expect_contains(refusal_reason(), rows[i][2]);
        expect_value(config, rows[i][0], before);
    }
    expect_equal(belay_config_set(config, "quota", "none"), BELAY_ERR_INVALID);
    expect_contains(refusal_reason(), "no option \"quota\"");

    char small[3];
    expect_equal(belay_config_get(config, "log", small, sizeof small), BELAY_ERR_INVALID);
    belay_unique_id garbage = {{0}};
    expect_equal(belay_config_set_unique_id(config, &garbage), BELAY_ERR_INVALID);
    belay_config_free(config);
}

TEST(a_config_outranks_variables_and_rail_timeout_is_capped)
{
    use_environment("BELAY_PEER_TIMEOUT=1s BELAY_LOG=loud");
    belay_config *config = belay_config_new();
    expect_value(config, "rail_timeout", "250ms");
    expect_equal(belay_config_set(config, "peer_timeout", "400ms"), BELAY_OK);
    expect_value(config, "rail_timeout", "100ms");
    expect_equal(belay_config_set(config, "log", "off"), BELAY_OK);
    settings all;
    expect_equal(settings_resolve(config, &all), BELAY_OK);
    belay_config_free(config);
    expect_refusal("BELAY_LOG=loud", "BELAY_LOG: \"loud\"");
}

static void expect_place(const char *assignments, const char *rank, const char *size,
                         const char *root)
{
    use_environment(assignments);
    expect_value(NULL, "rank", rank);
    expect_value(NULL, "size", size);
    expect_contains(get(NULL, "root"), root);
}

#define MPI "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=77 "
#define SLURM "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_JOB_ID=9 SLURM_STEP_NODELIST="
#define TORCH "RANK=1 WORLD_SIZE=3 MASTER_PORT=29500 "

TEST(launchers_give_rank_size_and_root)
{
    expect_place(TORCH "MASTER_ADDR=node7", "1", "3", "node7:24500");
    expect_place(TORCH "MASTER_ADDR=fd00::1", "1", "3", "[fd00::1]:24500");
    expect_place(MPI "OMPI_COMM_WORLD_LOCAL_SIZE=4", "2", "4", "127.0.0.1:2");
    expect_place(MPI "BELAY_ROOT=a:1", "2", "4", "a:1");
    expect_place(SLURM "gpu[07-09,11],login", "5", "8", "gpu07:2");
    expect_place(SLURM "r[2,3]n[1-4]", "5", "8", "r2n1:2");
    expect_place(SLURM "a-1,b-2", "5", "8", "a-1:2");
    expect_place(SLURM "x " TORCH "MASTER_ADDR=y", "1", "3", "y:24500");
    expect_place(MPI "BELAY_RANK=0 BELAY_SIZE=2 BELAY_ROOT=a:1", "0", "2", "a:1");
    expect_place(MPI "BELAY_SIZE=1", "0", "1", "");
    expect_place("SLURM_PROCID=0 SLURM_NTASKS=8", "0", "1", "");
}

TEST(steps_of_a_slurm_job_get_different_ports)
{
    char first[300];
    use_environment(SLURM "a SLURM_STEP_ID=0");
    snprintf(first, sizeof first, "%s", get(NULL, "root"));
    use_environment(SLURM "a SLURM_STEP_ID=1");
    expect(strcmp(first, get(NULL, "root")) != 0);
}

TEST(an_incomplete_launch_says_what_to_set)
{
    expect_refusal(MPI "OMPI_COMM_WORLD_LOCAL_SIZE=2", "mpirun does not say where rank 0 is");
    expect_refusal(SLURM "gpu[07", "BELAY_ROOT");
    expect_refusal("BELAY_RANK=0 BELAY_SIZE=2", "BELAY_ROOT");
    expect_refusal("BELAY_SIZE=2 BELAY_ROOT=a:1", "BELAY_RANK");
    expect_refusal("BELAY_RANK=2 BELAY_SIZE=2 BELAY_ROOT=a:1", "2 is not below size");
    expect_refusal("BELAY_RANK=1", "not below size");
    expect_refusal("RANK=0 WORLD_SIZE=128", "WORLD_SIZE: \"128\"");
}

TEST(an_unknown_variable_gets_one_warning_without_its_value)
{
    use_environment("BELAY_SECERT=hunter2 BELAY_LOG=warn");
    FILE *log = tmpfile();
    int saved = dup(STDERR_FILENO);
    expect(log && saved >= 0 && dup2(fileno(log), STDERR_FILENO) >= 0);
    settings all;
    belay_status first = settings_resolve(NULL, &all);
    belay_status second = settings_resolve(NULL, &all);
    expect(dup2(saved, STDERR_FILENO) >= 0 && first == BELAY_OK && second == BELAY_OK);

    char text[512] = "";
    expect(pread(fileno(log), text, sizeof text - 1, 0) > 0);
    expect_contains(text, "BELAY_SECERT");
    expect(!strstr(text, "hunter2") && strchr(text, '\n') == strrchr(text, '\n'));
    fclose(log);
}

TEST(ranks_that_race_for_the_secret_file_agree_on_one)
{
    enum {
        RACERS = 8
    };
    char home[] = "/tmp/belay-home-XXXXXX";
    char path[PATH_MAX];
    int start[2];
    int keys[2];
    use_environment("BELAY_RANK=0 BELAY_SIZE=2 BELAY_ROOT=a:1");
    expect(mkdtemp(home) && setenv("HOME", home, 1) == 0 && pipe(start) == 0 && pipe(keys) == 0);
    snprintf(path, sizeof path, "%s/.belay-secret", home);

    settings all;
    for (int i = 0; i < RACERS; i++) {
        if (fork() != 0)
            continue;
        char go = 0;
        close(start[1]);
        _exit(read(start[0], &go, 1) != 0 || settings_resolve(NULL, &all) != BELAY_OK ||
              write(keys[1], &all.key, sizeof all.key) < 0);
    }
    close(start[1]);
    for (int i = 0, status = 0; i < RACERS; i++)
        expect(wait(&status) > 0 && status == 0);
    expect_equal(settings_resolve(NULL, &all), BELAY_OK);
    secret_key key;
    for (int i = 0; i < RACERS; i++)
        expect(read(keys[0], &key, sizeof key) == sizeof key &&
               !memcmp(&key, &all.key, sizeof key));

    struct stat status;
    char line[128] = "";
    FILE *file = fopen(path, "r");
    expect(file && fgets(line, sizeof line, file) && fclose(file) == 0);
    expect(stat(path, &status) == 0 && (status.st_mode & 0777) == 0600);
    expect(chmod(path, 0644) == 0 && settings_resolve(NULL, &all) == BELAY_ERR_INVALID);
    expect_contains(refusal_reason(), "chmod 600");

    /* The file's text is as good as the file, for hosts that do not share it. */
    expect(setenv("BELAY_SECRET", line, 1) == 0 && settings_resolve(NULL, &all) == BELAY_OK);
    expect(memcmp(&key, &all.key, sizeof key) == 0);
    expect(unlink(path) == 0 && rmdir(home) == 0);
}

static FILE *open_docs_above(char *path)
{
    for (char *slash; (slash = strrchr(path, '/'));) {
        char candidate[PATH_MAX + 32];
        *slash = '\0';
        snprintf(candidate, sizeof candidate, "%s/docs/options.md", path);
        FILE *docs = fopen(candidate, "r");
        if (docs)
            return docs;
    }
    return NULL;
}

TEST(the_table_in_the_docs_is_the_table_in_the_code)
{
    char program[PATH_MAX] = "";
    char source[] = __FILE__;
    expect(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    FILE *docs = open_docs_above(program);
    docs = docs ? docs : open_docs_above(source);
    if (!docs)
        skip("the source tree is not here");

    char line[512] = "";
    while (strncmp(line, "|---", 4) != 0)
        expect(fgets(line, sizeof line, docs));
    belay_option_info info = {.size = sizeof info};
    for (int i = 0; belay_get_option_info(i, &info) == BELAY_OK; i++) {
        char row[512];
        snprintf(row, sizeof row, "| `%s` | `%s` | %s | %s |\n", info.name, info.variable,
                 info.default_value, info.help);
        expect(fgets(line, sizeof line, docs));
        expect_contains(line, row);
    }
    expect(fgets(line, sizeof line, docs) && line[0] == '\n');
    fclose(docs);
}
