/* Test cases and assertions. A test program is a list of TESTs; check.c has its main.
 *
 * Each case runs in a process of its own, under a timeout. `PROGRAM NAME...` runs the named cases,
 * and `PROGRAM --list` lists them. A program whose cases all skipped exits with 77. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

void check_register(const char *name, void (*run)(void), int seconds);
_Noreturn void check_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Ends the case as skipped, and says why. */
_Noreturn void skip(const char *reason);

/* Has check_fail call `explain` after its message, to print what the process was doing. */
void check_on_failure(void (*explain)(void));

/* TEST_SLOWDOWN from the environment, or 1. It stretches how long a test waits before giving up,
 * for an emulator or Valgrind; never a bound that the library promises. */
int check_slowdown(void);

/* fork, but under ASan only once the other threads sleep: a child can inherit its allocator's
 * locks. */
pid_t fork_at_rest(void);

void check_equal(const char *file, int line, const char *text, long long actual,
                 long long expected);
void check_contains(const char *file, int line, const char *actual, const char *part);

#define TEST_WITHIN(name, seconds)                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        check_register(#name, name, seconds);                                                      \
    }                                                                                              \
    static void name(void)
#define TEST(name) TEST_WITHIN(name, 120)

#define fail(...) check_fail(__FILE__, __LINE__, __VA_ARGS__)
#define expect(condition) ((condition) ? (void)0 : fail("expected %s", #condition))
#define expect_equal(actual, expected)                                                             \
    check_equal(__FILE__, __LINE__, #actual, (long long)(actual), (long long)(expected))
#define expect_contains(actual, part) check_contains(__FILE__, __LINE__, actual, part)
