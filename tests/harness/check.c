#include "harness/check.h"

#include <dirent.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define EXIT_SKIPPED 77
#define CASES_MAX 128

static struct test_case {
    const char *name;
    void (*run)(void);
    int seconds;
} cases[CASES_MAX];
static int case_count;
static void (*explain_failure)(void);

#ifdef __SANITIZE_THREAD__
/* By default a race shows only in the exit code, which a killed rank never gives, and each process
 * sleeps for a second as it exits. */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
    return "halt_on_error=1 atexit_sleep_ms=0";
}
#endif

void check_register(const char *name, void (*run)(void), int seconds)
{
    expect(case_count < CASES_MAX);
    cases[case_count++] = (struct test_case){name, run, seconds};
}

void check_on_failure(void (*explain)(void))
{
    explain_failure = explain;
}

void check_fail(const char *file, int line, const char *format, ...)
{
    char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "%s:%d: %s\n", file, line, text);
    if (explain_failure)
        explain_failure();
    _exit(1);
}

void skip(const char *reason)
{
    printf("skipped: %s\n", reason);
    _exit(EXIT_SKIPPED);
}

void check_equal(const char *file, int line, const char *text, long long actual, long long expected)
{
    if (actual != expected)
        check_fail(file, line, "%s is %lld, not %lld", text, actual, expected);
}

void check_contains(const char *file, int line, const char *actual, const char *part)
{
    if (!actual || !strstr(actual, part))
        check_fail(file, line, "\"%s\" lacks \"%s\"", actual ? actual : "(null)", part);
}

int check_slowdown(void)
{
    const char *text = getenv("TEST_SLOWDOWN");
    long factor = text ? strtol(text, NULL, 10) : 1;
    expect(factor >= 1 && factor <= 1000);
    return (int)factor;
}

static bool is_awake(const char *thread)
{
    char path[300];
    char line[512] = "";
    snprintf(path, sizeof path, "/proc/self/task/%s/stat", thread);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    const char *name_end = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return name_end && name_end[2] != 'S';
}

static int count_awake_threads(void)
{
    DIR *threads = opendir("/proc/self/task");
    expect(threads);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(threads));)
        count += entry->d_name[0] != '.' && is_awake(entry->d_name);
    closedir(threads);
    return count;
}

pid_t fork_at_rest(void)
{
#ifdef __SANITIZE_ADDRESS__
    const bool must_wait = true;
#else
    const bool must_wait = false;
#endif
    while (must_wait && count_awake_threads() > 1)
        usleep(1000);
    pid_t child = fork();
    expect(child >= 0);
    return child;
}

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Returns the exit code: 0, EXIT_SKIPPED or another. */
static int run_case(const struct test_case *test)
{
    double start = seconds_now();
    pid_t child = fork();
    expect(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm((unsigned)(test->seconds * check_slowdown()));
        test->run();
        exit(0);
    }

    int status = 0;
    expect(waitpid(child, &status, 0) == child);
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : 1;
    if (WIFSIGNALED(status))
        printf("%s\n", WTERMSIG(status) == SIGALRM ? "timed out" : strsignal(WTERMSIG(status)));
    const char *verdict = code == EXIT_SKIPPED ? "skip" : "FAIL";
    printf("%-4s %s (%.2f s)\n", code ? verdict : "ok", test->name, seconds_now() - start);
    return code;
}

static const struct test_case *find_case(const char *name)
{
    for (int i = 0; i < case_count; i++)
        if (strcmp(cases[i].name, name) == 0)
            return &cases[i];
    fail("no case is named %s", name);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        for (int i = 0; i < case_count; i++)
            puts(cases[i].name);
        return 0;
    }

    int passed = 0;
    int failed = 0;
    for (int i = 0; i < (argc > 1 ? argc - 1 : case_count); i++) {
        int code = run_case(argc > 1 ? find_case(argv[i + 1]) : &cases[i]);
        passed += code == 0;
        failed += code != 0 && code != EXIT_SKIPPED;
    }
    if (failed)
        return 1;
    return passed ? 0 : EXIT_SKIPPED;
}
