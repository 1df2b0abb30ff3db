#include "cli.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#define SIZE_LIMIT 0x1p40
#define SECONDS_LIMIT 3.6e6

void cli_say(const char *format, ...)
{
    char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    TEMP_FAILURE_RETRY(dprintf(STDERR_FILENO, "%s: %s\n", program_invocation_name, text));
}

int cli_usage_error(void)
{
    fprintf(stderr, "Try '%s --help'.\n", program_invocation_name);
    return EXIT_USAGE;
}

bool is_variable_set(const char *variable)
{
    const char *value = getenv(variable);
    return value && value[strspn(value, " \t\r\n")];
}

bool set_number_variable(const char *variable, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    return setenv(variable, text, 1) == 0;
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

char *cli_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text;
}

bool cli_read_int(const char *flag, char *text, int least, int most, int *value)
{
    text = cli_trim(text);
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < least || number > most) {
        cli_say("%s: \"%s\" is not a whole number from %d to %d", flag, text, least, most);
        return false;
    }
    *value = (int)number;
    return true;
}

bool cli_parse_duration(const char *text, double *seconds)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1},   {"sec", 1},
                 {"m", 60},    {"min", 60},  {"h", 3600}};
    char *end;
    double number = strtod(text, &end);
    char unit[8];
    char more;
    if (end == text || !(number >= 0) || sscanf(end, "%7s %c", unit, &more) != 1)
        return false;
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (strcasecmp(unit, units[i].name) == 0 && number * units[i].seconds <= SECONDS_LIMIT) {
            *seconds = number * units[i].seconds;
            return true;
        }
    }
    return false;
}

bool cli_read_duration(const char *flag, char *text, double *seconds)
{
    if (cli_parse_duration(text, seconds))
        return true;
    cli_say("%s: \"%s\" is not a duration with its unit, such as 250ms, 1.5s or 10m", flag,
            cli_trim(text));
    return false;
}

/* 0 if it is no unit. */
static double bytes_in_unit(const char *unit)
{
    static const char prefixes[] = "kmgt";
    if (!*unit || strcasecmp(unit, "b") == 0)
        return 1;
    const char *prefix = strchr(prefixes, tolower((unsigned char)*unit));
    const char *rest = unit + 1;
    bool rest_is_known =
        !*rest || !strcasecmp(rest, "b") || !strcasecmp(rest, "i") || !strcasecmp(rest, "ib");
    return prefix && rest_is_known ? ldexp(1024, 10 * (int)(prefix - prefixes)) : 0;
}

bool cli_read_size(const char *flag, char *text, size_t *bytes)
{
    text = cli_trim(text);
    char *end;
    double number = strtod(text, &end);
    double unit = bytes_in_unit(cli_trim(end));
    if (end == text || unit == 0 || !(number >= 0) || (unit == 1 && number != floor(number))) {
        cli_say("%s: \"%s\" is not a size such as 8, 64K, 256M or 1GiB", flag, text);
        return false;
    }
    if (number * unit > SIZE_LIMIT) {
        cli_say("%s: \"%s\" is more than the limit of 1 TiB", flag, text);
        return false;
    }
    *bytes = (size_t)(number * unit);
    return true;
}
