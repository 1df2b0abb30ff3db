#include "fault.h"

#include "cli.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEXT_MAX 128
#define KIND_LIST "pull, blackhole, flap, partition, kill, stop"

static const char *const kind_names[FAULT_KINDS] = {"pull", "blackhole", "flap",   "partition",
                                                    "kill", "stop",      "restore"};

int layout_host_of(const layout *shape, int rank)
{
    return rank * shape->hosts / shape->ranks;
}

uint64_t layout_ranks_on(const layout *shape, unsigned hosts)
{
    uint64_t ranks = 0;
    for (int rank = 0; rank < shape->ranks; rank++)
        ranks |= (uint64_t)(hosts >> layout_host_of(shape, rank) & 1) << rank;
    return ranks;
}

static unsigned all_of(int count)
{
    return (1U << count) - 1;
}

static fault_target whole_hosts(const layout *shape, unsigned hosts)
{
    return (fault_target){hosts, all_of(shape->rails), layout_ranks_on(shape, hosts)};
}

/* ---- Words ---- */

const char *fault_kind_name(fault_kind kind)
{
    return kind_names[kind];
}

fault_text fault_target_name(const layout *shape, const fault_target *target)
{
    fault_text name = {"all"};
    if (!target->hosts) {
        snprintf(name.text, sizeof name.text, "rank%d", __builtin_ctzll(target->ranks));
    } else if (!target->ranks && target->hosts & (target->hosts - 1)) {
        snprintf(name.text, sizeof name.text, "rail%d", __builtin_ctz(target->rails));
    } else if (!target->ranks) {
        snprintf(name.text, sizeof name.text, "host%d/rail%d", __builtin_ctz(target->hosts),
                 __builtin_ctz(target->rails));
    } else if ((~target->hosts & all_of(shape->hosts))) {
        size_t used = 0;
        for (int host = 0; host < shape->hosts; host++)
            if (target->hosts >> host & 1)
                used += (size_t)snprintf(name.text + used, sizeof name.text - used, "%shost%d",
                                         used ? "," : "", host);
    }
    return name;
}

__attribute__((format(printf, 2, 3))) static bool refuse(fault_text *why, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(why->text, sizeof why->text, format, args);
    va_end(args);
    return false;
}

static bool copy_in_lower_case(const char *text, char copy[TEXT_MAX], fault_text *why)
{
    size_t length = strlen(text);
    if (length >= TEXT_MAX)
        return refuse(why, "it is longer than %d bytes", TEXT_MAX - 1);
    for (size_t i = 0; i <= length; i++)
        copy[i] = (char)tolower((unsigned char)text[i]);
    return true;
}

static void drop_all_of(char *text, const char *unwanted)
{
    char *kept = text;
    for (; *text; text++)
        if (!strchr(unwanted, *text))
            *kept++ = *text;
    *kept = '\0';
}

static bool read_kind(const layout *shape, char *word, fault_kind *kind, fault_text *why)
{
    drop_all_of(word, " \t\r\n-_");
    for (*kind = 0; *kind < FAULT_KINDS && strcmp(word, kind_names[*kind]) != 0;)
        (*kind)++;
    if (*kind == FAULT_KINDS)
        return refuse(why, "no fault \"%s\"; there are " KIND_LIST ", restore", word);
    return *kind != FAULT_PARTITION || shape->hosts > 1 ||
           refuse(why, "a partition needs two hosts or more");
}

unsigned fault_parse_kinds(const layout *shape, const char *text, fault_text *why)
{
    char copy[TEXT_MAX];
    if (!copy_in_lower_case(text, copy, why))
        return 0;
    unsigned kinds = 0;
    for (char *rest = copy; rest;) {
        fault_kind kind;
        if (!read_kind(shape, strsep(&rest, ","), &kind, why))
            return 0;
        kinds |= 1U << kind;
    }
    if (kinds & 1U << FAULT_RESTORE)
        return refuse(why, "each random fault is restored anyway; choose from " KIND_LIST);
    return kinds;
}

/* ---- Targets ---- */

static bool has_stem(const char *word, const char *stem)
{
    return strncmp(word, stem, strlen(stem)) == 0;
}

/* "host1" or "1" gives the bit for 1. */
static bool read_member(char *word, const char *stem, int count, uint64_t *bit, fault_text *why)
{
    word = cli_trim(word);
    const char *digits = has_stem(word, stem) ? word + strlen(stem) : word;
    char *end;
    long number = strtol(digits, &end, 10);
    if (end == digits || *end || number < 0 || number >= count)
        return refuse(why, "no %s \"%s\"; there are %s0 to %s%d", stem, word, stem, stem,
                      count - 1);
    *bit = UINT64_C(1) << number;
    return true;
}

static bool read_target(const layout *shape, char *text, fault_target *target, fault_text *why)
{
    uint64_t host = 0;
    uint64_t rail = 0;
    bool is_read = true;
    *target = (fault_target){0};
    if (strcmp(text, "all") == 0) {
        *target = whole_hosts(shape, all_of(shape->hosts));
    } else if (strchr(text, '/')) {
        is_read = read_member(strsep(&text, "/"), "host", shape->hosts, &host, why) &&
                  read_member(text, "rail", shape->rails, &rail, why);
        *target = (fault_target){.hosts = (unsigned)host, .rails = (unsigned)rail};
    } else if (has_stem(text, "rail")) {
        is_read = read_member(text, "rail", shape->rails, &rail, why);
        *target = (fault_target){.hosts = all_of(shape->hosts), .rails = (unsigned)rail};
    } else if (has_stem(text, "host")) {
        while (is_read && text) {
            is_read = read_member(strsep(&text, ",+"), "host", shape->hosts, &host, why);
            *target = whole_hosts(shape, target->hosts | (unsigned)host);
        }
    } else {
        is_read = read_member(text, "rank", shape->ranks, &target->ranks, why);
    }
    return is_read;
}

static bool fits(const layout *shape, const fault *made, fault_text *why)
{
    const fault_target *target = &made->target;
    const char *name = kind_names[made->kind];
    if (CABLE_FAULTS >> made->kind & 1)
        return target->hosts ||
               refuse(why, "%s takes cables, such as host1/rail0, host1 or rail0", name);
    if (made->kind == FAULT_PARTITION)
        return (target->hosts && target->ranks && target->hosts != all_of(shape->hosts)) ||
               refuse(why, "partition takes the hosts of one side, such as host1 or host1,host2");
    return made->kind == FAULT_RESTORE || target->ranks ||
           refuse(why, "%s takes a rank or hosts, such as 2 or host1", name);
}

static bool read_time(char *text, double *seconds, fault_text *why)
{
    return cli_parse_duration(text, seconds) ||
           refuse(why, "\"%s\" is not a duration with its unit, such as 250ms or 5s",
                  cli_trim(text));
}

int fault_parse(const layout *shape, const char *text, fault made[2], fault_text *why)
{
    char copy[TEXT_MAX];
    if (!copy_in_lower_case(text, copy, why))
        return 0;
    char *rest = copy;
    char *time = strsep(&rest, ":");
    char *kind = strsep(&rest, ":");
    char *target = strsep(&rest, ":");
    if (!target)
        return refuse(why, "write TIME:FAULT:TARGET, such as 5s:pull:host1/rail0");
    if (!read_time(time, &made->at, why) || !read_kind(shape, kind, &made->kind, why) ||
        !read_target(shape, cli_trim(target), &made->target, why) || !fits(shape, made, why))
        return 0;
    if (!rest)
        return 1;

    double duration = 0;
    if (made->kind == FAULT_KILL || made->kind == FAULT_RESTORE)
        return refuse(why, "%s takes no duration", kind_names[made->kind]);
    if (!read_time(rest, &duration, why))
        return 0;
    made[1] = (fault){made->at + duration, FAULT_RESTORE, made->target};
    return 2;
}

/* ---- Random faults ---- */

uint64_t fault_random(uint64_t *seed, uint64_t bound)
{
    /* Knuth's linear congruential generator; only its high bits are any good. */
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*seed >> 32) * bound >> 32;
}

fault fault_draw(const layout *shape, unsigned kinds, uint64_t *seed)
{
    fault drawn = {0};
    do
        drawn.kind = (fault_kind)fault_random(seed, FAULT_KINDS);
    while (!(kinds >> drawn.kind & 1));

    unsigned host = 1U << fault_random(seed, (uint64_t)shape->hosts);
    if (CABLE_FAULTS >> drawn.kind & 1)
        drawn.target = (fault_target){host, 1U << fault_random(seed, (uint64_t)shape->rails), 0};
    else if (drawn.kind == FAULT_PARTITION)
        drawn.target = whole_hosts(shape, host);
    else
        drawn.target.ranks = UINT64_C(1) << fault_random(seed, (uint64_t)shape->ranks);
    return drawn;
}
