/* What the commands share: their entry points, messages, and reading arguments. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define EXIT_USAGE 2
#define EXIT_NO_JOB 3
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* argv[0] is "belay COMMAND". Each returns the exit status. */
int run_command(int argc, char **argv);
int info_command(int argc, char **argv);
int perf_command(int argc, char **argv);
int status_command(int argc, char **argv);
int trace_command(int argc, char **argv);
int chaos_command(int argc, char **argv);

/* Prints one line to stderr, after the command's name. */
void cli_say(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Points to --help and gives EXIT_USAGE. */
int cli_usage_error(void);
/* Says why a snapshot was refused with that belay_status, and gives the exit status. */
int status_explain_no_snapshot(int status);

/* A blank one is not. */
bool is_variable_set(const char *variable);
bool set_number_variable(const char *variable, int number);
/* On the monotonic clock, which all processes of a machine share. */
double seconds_now(void);

/* Removes white space from both ends, in place. */
char *cli_trim(char *text);
/* These say what is wrong, naming the flag, if they return false. */
bool cli_read_int(const char *flag, char *text, int least, int most, int *value);
/* "250ms", "1.5 s", "10m", "1h", up to 1000 h. The first says nothing. */
bool cli_parse_duration(const char *text, double *seconds);
bool cli_read_duration(const char *flag, char *text, double *seconds);
/* "8", "1K", "1.5 MiB", "2gb": every unit is a power of 1024. */
bool cli_read_size(const char *flag, char *text, size_t *bytes);
