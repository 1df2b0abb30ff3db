#include "comm/options.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "comm/option_text.h"
#include "link/links.h"
#include "transport/digest.h"
#include "transport/transport.h"
#include "util/refusal.h"

#define LIST_SEPARATORS "," TEXT_SPACES

typedef struct option option;

typedef struct option_type {
    /* `text` is trimmed. */
    belay_status (*read)(const option *row, const char *text, settings *into);
    void (*write)(const option *row, const settings *from, char *text);
} option_type;

struct option {
    const char *name;
    const char *variable;
    const char *default_value;
    const char *help;
    option_type type;
    /* For the types that several options share. */
    size_t offset;
    int64_t min;
    int64_t max;
    const char *words[2]; /* for false and true */
    bool is_worked_out;   /* default_value only describes the default */
};

static void *field(const option *row, settings *all)
{
    return (char *)all + row->offset;
}

static const void *value_of(const option *row, const settings *all)
{
    return (const char *)all + row->offset;
}

static belay_status refuse_value(const char *text, const char *expected)
{
    return refuse(BELAY_ERR_INVALID, "\"%.80s\" is not %s", text, expected);
}

/* ---- Numbers ---- */

static belay_status read_int(const option *row, const char *text, settings *into)
{
    if (text_to_int(text, (int)row->min, (int)row->max, field(row, into)))
        return BELAY_OK;
    return refuse(BELAY_ERR_INVALID, "\"%.80s\" is not a whole number from %d to %d", text,
                  (int)row->min, (int)row->max);
}

static void write_int(const option *row, const settings *from, char *text)
{
    snprintf(text, OPTION_VALUE_MAX, "%d", *(const int *)value_of(row, from));
}

static belay_status read_device(const option *row, const char *text, settings *into)
{
    if (strcasecmp(text, "none") == 0)
        into->device = NO_DEVICE;
    else if (read_int(row, text, into) != BELAY_OK)
        return refuse_value(text, "none or a CUDA ordinal, such as 0");
    return BELAY_OK;
}

static void write_device(const option *row, const settings *from, char *text)
{
    if (from->device == NO_DEVICE)
        snprintf(text, OPTION_VALUE_MAX, "none");
    else
        write_int(row, from, text);
}

static belay_status read_threads(const option *row, const char *text, settings *into)
{
    if (strcasecmp(text, "auto") == 0)
        into->tcp_threads = LINKS_THREADS_AUTO;
    else if (read_int(row, text, into) != BELAY_OK)
        return refuse_value(text, "auto or a whole number from 0 to 8");
    return BELAY_OK;
}

static void write_threads(const option *row, const settings *from, char *text)
{
    if (from->tcp_threads == LINKS_THREADS_AUTO)
        snprintf(text, OPTION_VALUE_MAX, "auto");
    else
        write_int(row, from, text);
}

static belay_status read_ports(const option *row, const char *text, settings *into)
{
    (void)row;
    if (strcasecmp(text, "any") == 0)
        into->first_port = into->last_port = 0;
    else if (!text_to_range(text, 1, UINT16_MAX, &into->first_port, &into->last_port))
        return refuse_value(text, "any, or ports from 1 to 65535, such as 5000-5100");
    return BELAY_OK;
}

static void write_ports(const option *row, const settings *from, char *text)
{
    (void)row;
    if (from->first_port)
        snprintf(text, OPTION_VALUE_MAX, "%d-%d", from->first_port, from->last_port);
    else
        snprintf(text, OPTION_VALUE_MAX, "any");
}

static belay_status read_duration(const option *row, const char *text, settings *into)
{
    bool may_be_endless = row->max == NANOS_NEVER;
    nanos duration = NANOS_NEVER;
    if (!(may_be_endless && strcasecmp(text, "forever") == 0) &&
        (!text_to_duration(text, &duration) || duration < row->min))
        return refuse(BELAY_ERR_INVALID,
                      "\"%.80s\" is not a duration from %s to 1000h with its unit, such as 250ms, "
                      "1.5s or 10m%s",
                      text, clock_describe(row->min).text, may_be_endless ? ", or forever" : "");
    *(nanos *)field(row, into) = duration;
    return BELAY_OK;
}

static void write_duration(const option *row, const settings *from, char *text)
{
    nanos duration = *(const nanos *)value_of(row, from);
    snprintf(text, OPTION_VALUE_MAX, "%s",
             duration == NANOS_NEVER ? "forever" : clock_describe(duration).text);
}

/* ---- Text ---- */

static belay_status read_text(const option *row, const char *text, settings *into)
{
    int64_t length = (int64_t)strlen(text);
    if (length < row->min)
        return refuse(BELAY_ERR_INVALID, "the value is empty");
    if (length > row->max)
        return refuse(BELAY_ERR_INVALID, "the value is longer than %d bytes", (int)row->max);
    memcpy(field(row, into), text, (size_t)length + 1);
    log_clean(field(row, into));
    return BELAY_OK;
}

static void write_text(const option *row, const settings *from, char *text)
{
    snprintf(text, OPTION_VALUE_MAX, "%s", (const char *)value_of(row, from));
}

static belay_status read_root(const option *row, const char *text, settings *into)
{
    root_location location;
    belay_status status = root_list_is_empty(text) ? root_parse(text, &location) : BELAY_OK;
    for (const char *rest = text; status == BELAY_OK && !root_list_is_empty(rest);)
        status = root_list_take(&rest, &location);
    if (status != BELAY_OK)
        return status;
    const char *first = text + strspn(text, LIST_SEPARATORS);
    snprintf(into->point.root, sizeof into->point.root, "%.*s",
             (int)strcspn(first, LIST_SEPARATORS), first);
    return read_text(row, text, into);
}

static belay_status read_rails(const option *row, const char *text, settings *into)
{
    belay_status status = read_text(row, strcasecmp(text, "all") == 0 ? "" : text, into);
    return status == BELAY_OK ? nics_check_names(into->rails) : status;
}

static void write_rails(const option *row, const settings *from, char *text)
{
    (void)row;
    snprintf(text, OPTION_VALUE_MAX, "%s", from->rails[0] ? from->rails : "all");
}

static belay_status read_folder(const option *row, const char *text, settings *into)
{
    return read_text(row, strcasecmp(text, "none") == 0 ? "" : text, into);
}

static void write_folder(const option *row, const settings *from, char *text)
{
    const char *folder = value_of(row, from);
    snprintf(text, OPTION_VALUE_MAX, "%s", folder[0] ? folder : "none");
}

static belay_status read_secret(const option *row, const char *text, settings *into)
{
    (void)row;
    if (!*text)
        return refuse(BELAY_ERR_INVALID, "the value is empty");
    into->key = digest_key(text, strlen(text));
    return BELAY_OK;
}

/* ---- Words ---- */

static const char *const engine_words[] = {
    [GPU_ENGINE_AUTO] = "auto", [GPU_ENGINE_KERNEL] = "kernel", [GPU_ENGINE_COPY] = "copy"};
static const char *const on_failure_words[] = {
    [ON_FAILURE_RELEASE] = "release", [ON_FAILURE_HOLD] = "hold", [ON_FAILURE_SPREAD] = "spread"};
static const char *const log_words[] = {"off", "error", "warn", "info", "debug"};

static belay_status read_transports(const option *row, const char *text, settings *into)
{
    (void)row;
    unsigned transports = 0;
    for (const char *word = text; *(word += strspn(word, LIST_SEPARATORS));) {
        size_t length = strcspn(word, LIST_SEPARATORS);
        int kind = text_find_word(word, length, transport_names, TRANSPORT_COUNT);
        if (kind < 0)
            return refuse(BELAY_ERR_INVALID, "no transport \"%.*s\"; there are shm, verbs, tcp",
                          (int)(length < 80 ? length : 80), word);
        transports |= 1U << kind;
        word += length;
    }
    if (!transports)
        return refuse_value(text, "a list of one or more of shm, verbs, tcp");
    into->transports = transports;
    return BELAY_OK;
}

static void write_transports(const option *row, const settings *from, char *text)
{
    (void)row;
    size_t used = 0;
    for (int kind = 0; kind < TRANSPORT_COUNT; kind++)
        if (from->transports & (1U << kind))
            used += (size_t)snprintf(text + used, OPTION_VALUE_MAX - used, "%s%s", used ? "," : "",
                                     transport_names[kind]);
}

static belay_status read_switch(const option *row, const char *text, settings *into)
{
    static const char *const words[] = {"off", "on", "0", "1", "false", "true", "no", "yes"};
    int index = text_find_word(text, strlen(text), words, count_of(words));
    if (index < 0)
        return refuse_value(text, "on or off");
    *(bool *)field(row, into) = index % 2;
    return BELAY_OK;
}

static void write_switch(const option *row, const settings *from, char *text)
{
    snprintf(text, OPTION_VALUE_MAX, "%s", *(const bool *)value_of(row, from) ? "on" : "off");
}

static belay_status read_gpu_engine(const option *row, const char *text, settings *into)
{
    (void)row;
    int index = text_find_word(text, strlen(text), engine_words, count_of(engine_words));
    if (index < 0)
        return refuse_value(text, "auto, kernel or copy");
    into->gpu_engine = (gpu_engine)index;
    return BELAY_OK;
}

static void write_gpu_engine(const option *row, const settings *from, char *text)
{
    (void)row;
    snprintf(text, OPTION_VALUE_MAX, "%s", engine_words[from->gpu_engine]);
}

static belay_status read_on_failure(const option *row, const char *text, settings *into)
{
    (void)row;
    int index = text_find_word(text, strlen(text), on_failure_words, count_of(on_failure_words));
    if (index < 0)
        return refuse_value(text, "release, hold or spread");
    into->on_failure = (on_failure)index;
    return BELAY_OK;
}

static void write_on_failure(const option *row, const settings *from, char *text)
{
    (void)row;
    snprintf(text, OPTION_VALUE_MAX, "%s", on_failure_words[from->on_failure]);
}

static belay_status read_either(const option *row, const char *text, settings *into)
{
    int index = text_find_word(text, strlen(text), row->words, count_of(row->words));
    if (index < 0)
        return refuse(BELAY_ERR_INVALID, "\"%.80s\" is not %s or %s", text, row->words[0],
                      row->words[1]);
    *(bool *)field(row, into) = index;
    return BELAY_OK;
}

static void write_either(const option *row, const settings *from, char *text)
{
    snprintf(text, OPTION_VALUE_MAX, "%s", row->words[*(const bool *)value_of(row, from)]);
}

static belay_status read_log(const option *row, const char *text, settings *into)
{
    (void)row;
    int index = text_find_word(text, strlen(text), log_words, count_of(log_words));
    if (index < 0)
        return refuse_value(text, "off, error, warn, info or debug");
    into->log = (log_level)index;
    return BELAY_OK;
}

static void write_log(const option *row, const settings *from, char *text)
{
    (void)row;
    snprintf(text, OPTION_VALUE_MAX, "%s", log_words[from->log]);
}

/* ---- The table ---- */

#define TYPE(name) .type = {read_##name, write_##name}
#define FIELD(member, least, most) .offset = offsetof(settings, member), .min = least, .max = most
#define TEXT_FIELD(member, least) FIELD(member, least, sizeof(((settings *)0)->member) - 1)

static const option table[OPTION_COUNT] = {
    [OPTION_RANK] = {"rank", "BELAY_RANK", "from the launcher, or 0",
                     "This rank's number, from 0 to size - 1", TYPE(int),
                     FIELD(rank, 0, RANKS_MAX - 1), .is_worked_out = true},
    [OPTION_SIZE] = {"size", "BELAY_SIZE", "from the launcher, or 1",
                     "The number of ranks, at most 64", TYPE(int), FIELD(size, 1, RANKS_MAX),
                     .is_worked_out = true},
    [OPTION_ROOT] = {"root", "BELAY_ROOT", "from the launcher",
                     "The host:port at which rank 0 waits for the others; for a joiner, a comma "
                     "list of members",
                     .type = {read_root, write_text}, TEXT_FIELD(roots, 1), .is_worked_out = true},
    [OPTION_NAME] = {"name", "BELAY_NAME", "none", "The communicator's name in messages",
                     TYPE(text), TEXT_FIELD(name, 0), .is_worked_out = true},
    [OPTION_HOST] = {"host", "BELAY_HOST", "the host name",
                     "This host's name; ranks that differ in it do not share memory", TYPE(text),
                     TEXT_FIELD(host, 1), .is_worked_out = true},
    [OPTION_DEVICE] = {"device", "BELAY_DEVICE", "none",
                       "The CUDA ordinal of this rank's GPU, or none for host buffers only",
                       TYPE(device), FIELD(device, 0, INT32_MAX)},
    [OPTION_GPU_BLOCKS] = {"gpu_blocks", "BELAY_GPU_BLOCKS", "32",
                           "The most thread blocks that a collective uses, from 1 to 64", TYPE(int),
                           FIELD(gpu_blocks, 1, 64)},
    [OPTION_GPU_P2P] = {"gpu_p2p", "BELAY_GPU_P2P", "on",
                        "Whether the GPUs of one host write into each other's memory; off sends "
                        "through host memory",
                        TYPE(switch), .offset = offsetof(settings, gpu_p2p)},
    [OPTION_GPU_ENGINE] = {"gpu_engine", "BELAY_GPU_ENGINE", "auto",
                           "How GPU data moves: by kernel, or by copy, which holds no SM while it "
                           "waits; auto picks copy for ranks that time-slice one GPU",
                           TYPE(gpu_engine)},
    [OPTION_TRANSPORTS] = {"transports", "BELAY_TRANSPORTS", "shm,verbs,tcp",
                           "The transports that may carry data", TYPE(transports)},
    [OPTION_RAILS] = {"rails", "BELAY_RAILS", "all",
                      "The interfaces and RDMA devices to try, as a comma list", TYPE(rails),
                      TEXT_FIELD(rails, 0)},
    [OPTION_TCP_THREADS] = {"tcp_threads", "BELAY_TCP_THREADS", "auto",
                            "How many threads, from 0 to 8, move large messages on each TCP rail "
                            "to a peer; auto takes up to 4 if cores are spare",
                            TYPE(threads), FIELD(tcp_threads, 0, TCP_STRANDS_MAX)},
    [OPTION_PORTS] = {"ports", "BELAY_PORTS", "any",
                      "The TCP ports that ranks may listen on, such as 5000-5100", TYPE(ports)},
    [OPTION_INIT_TIMEOUT] = {"init_timeout", "BELAY_INIT_TIMEOUT", "5m",
                             "How long create, shrink, grow or join may take, or forever",
                             TYPE(duration), FIELD(init_timeout, MILLISECOND, NANOS_NEVER)},
    [OPTION_OP_TIMEOUT] = {"op_timeout", "BELAY_OP_TIMEOUT", "10m",
                           "How long an operation may take once it is next in line, or forever",
                           TYPE(duration), FIELD(op_timeout, MILLISECOND, NANOS_NEVER)},
    [OPTION_PEER_TIMEOUT] = {"peer_timeout", "BELAY_PEER_TIMEOUT", "10s",
                             "How long a peer may be silent before it is blamed; at least 100ms",
                             TYPE(duration), FIELD(peer_timeout, 100 * MILLISECOND, DURATION_MAX)},
    [OPTION_RAIL_TIMEOUT] = {"rail_timeout", "BELAY_RAIL_TIMEOUT", "500ms",
                             "How long a rail may be silent before its traffic moves; capped at a "
                             "quarter of peer_timeout",
                             TYPE(duration), FIELD(rail_timeout, MILLISECOND, DURATION_MAX)},
    [OPTION_MAX_IN_FLIGHT] = {"max_in_flight", "BELAY_MAX_IN_FLIGHT", "256",
                              "How many operations may be pending, from 1 to 65536", TYPE(int),
                              FIELD(max_in_flight, 1, 65536)},
    [OPTION_SECRET] = {"secret", "BELAY_SECRET", "from ~/.belay-secret",
                       "What every connection must prove that it knows", .type = {read_secret},
                       .is_worked_out = true},
    [OPTION_ON_FAILURE] =
        {"on_failure", "BELAY_ON_FAILURE", "release",
         "After a failure, release lets a CUDA stream run on; hold parks it "
         "until abort, shrink or destroy; spread first fails the others that have it",
         TYPE(on_failure)},
    [OPTION_HOLD_TIMEOUT] =
        {"hold_timeout", "BELAY_HOLD_TIMEOUT", "forever",
         "How long a stream stays parked before its kernel traps, which breaks the CUDA context",
         TYPE(duration), FIELD(hold_timeout, MILLISECOND, NANOS_NEVER)},
    [OPTION_SPLIT_FAILURE] = {"split_failure", "BELAY_SPLIT_FAILURE", "alone",
                              "Whether a child of a split fails alone, or together with its parent "
                              "and the parent's other such children",
                              TYPE(either), .offset = offsetof(settings, fails_together),
                              .words = {"alone", "together"}},
    [OPTION_QUORUM] =
        {"quorum", "BELAY_QUORUM", "majority",
         "Who may go on after a loss: a majority, or with none any ranks, at the risk of two jobs",
         TYPE(either), .offset = offsetof(settings, has_no_quorum), .words = {"majority", "none"}},
    [OPTION_JOIN] = {"join", "BELAY_JOIN", "off",
                     "What belay_should_join says: on for a process that replaces a lost rank",
                     TYPE(switch), .offset = offsetof(settings, is_joiner)},
    [OPTION_MEMBERS_FILE] =
        {"members_file", "BELAY_MEMBERS_FILE", "none",
         "A file in which a member keeps the job's addresses, and a joiner looks for them",
         TYPE(text), TEXT_FIELD(members_file, 0), .is_worked_out = true},
    [OPTION_LOG] = {"log", "BELAY_LOG", "warn",
                    "What the process writes to stderr: off, error, warn, info or debug",
                    TYPE(log)},
    [OPTION_FEED] = {"feed", "BELAY_FEED", "none",
                     "A pipe to which the process reports progress and faults; belay chaos sets it",
                     TYPE(text), TEXT_FIELD(feed, 0), .is_worked_out = true},
    [OPTION_DUMP_DIR] =
        {"dump_dir", "BELAY_DUMP_DIR", "none",
         "The folder into which a failure writes the flight recorder, for belay trace",
         .type = {read_folder, write_folder}, TEXT_FIELD(dump_dir, 0)},
};

belay_status option_find(const char *name, option_id *id)
{
    char clean[32];
    if (text_trim(name, clean, sizeof clean)) {
        for (char *dash = strchr(clean, '-'); dash; dash = strchr(dash, '-'))
            *dash = '_';
        for (*id = 0; *id < OPTION_COUNT; (*id)++)
            if (strcasecmp(clean, table[*id].name) == 0)
                return BELAY_OK;
    }
    return refuse(BELAY_ERR_INVALID, "no option \"%.80s\"; `belay info` lists them", name);
}

const char *option_name(option_id id)
{
    return table[id].name;
}

const char *option_variable(option_id id)
{
    return table[id].variable;
}

const char *option_default(option_id id)
{
    return table[id].is_worked_out ? NULL : table[id].default_value;
}

belay_status option_read(option_id id, const char *source, const char *value, settings *into)
{
    char text[OPTION_VALUE_MAX];
    if (!text_trim(value, text, sizeof text))
        return refuse(BELAY_ERR_INVALID, "%s: the value is longer than %d bytes", source,
                      OPTION_VALUE_MAX - 1);
    belay_status status = table[id].type.read(&table[id], text, into);
    return status == BELAY_OK ? status : refuse(status, "%s: %s", source, refusal_reason());
}

void option_write(option_id id, const settings *from, char text[OPTION_VALUE_MAX])
{
    table[id].type.write(&table[id], from, text);
}

belay_status belay_get_option_info(int index, belay_option_info *info)
{
    if (!info || info->size < sizeof *info)
        return refuse(BELAY_ERR_INVALID, "info is NULL, or info->size is not sizeof(*info)");
    if (index < 0 || index >= OPTION_COUNT)
        return refuse(BELAY_ERR_INVALID, "index %d: there are %d options", index, OPTION_COUNT);
    const option *row = &table[index];
    *info =
        (belay_option_info){info->size, row->name, row->variable, row->default_value, row->help};
    return BELAY_OK;
}
