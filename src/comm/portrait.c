#include "comm/portrait.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "inspect/words.h"
#include "recorder/lost_rails.h"
#include "transport/digest.h"
#include "transport/interfaces.h"
#include "util/fd.h"

/* ---- The process ---- */

static pthread_mutex_t identity_lock = PTHREAD_MUTEX_INITIALIZER;
static process_record identity; /* constant once it has an id */

static void forget_in_child(void)
{
    pthread_mutex_init(&identity_lock, NULL);
    identity = (process_record){0};
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static uint64_t hash_of(const char *text, uint64_t number)
{
    uint64_t word;
    memcpy(&word, digest_key(text, strlen(text)).bytes, sizeof word);
    return word ^ number;
}

/* A time namespace has a clock of its own. In doubt, so has the process. */
static uint64_t name_clock(void)
{
    char boot[64] = "";
    int fd = fd_adopt(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
    bool is_known = fd >= 0 && read(fd, boot, sizeof boot - 1) > 0;
    fd_close(&fd);
    struct stat space;
    return is_known ? hash_of(boot, stat("/proc/self/ns/time", &space) == 0 ? space.st_ino : 0)
                    : identity.id;
}

static void ask_launcher(void)
{
    char text[sizeof(meeting_point)];
    identity.launch_rank = -1;
    if (belay_config_get(NULL, "size", text, sizeof text) != BELAY_OK || strcmp(text, "1") == 0)
        return;
    if (belay_config_get(NULL, "rank", text, sizeof text) == BELAY_OK)
        identity.launch_rank = (int)strtol(text, NULL, 10);
    if (belay_config_get(NULL, "root", text, sizeof text) == BELAY_OK && text[0])
        identity.launch_id = hash_of(text, (uint64_t)getppid());
}

void portrait_prepare(void)
{
    pthread_mutex_lock(&identity_lock);
    if (!identity.id) {
        if (!digest_random(&identity.id, sizeof identity.id))
            identity.id = (uint64_t)clock_raw();
        identity.pid = getpid();
        identity.clock_id = name_clock();
        ask_launcher();
    }
    pthread_mutex_unlock(&identity_lock);
}

int portrait_launch_rank(void)
{
    return identity.launch_rank;
}

bool portrait_open(report_draft *draft)
{
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    process_record process = identity;
    process.written_at = clock_raw();
    process.wall_time = wall.tv_sec * SECOND + wall.tv_nsec;
    return report_open(draft, &process);
}

/* ---- Who ---- */

bool portrait_is_creating(const assembly *parts)
{
    return !parts->observer.ready_at && !abort_is_halted(&parts->comm->scope);
}

static comm_record describe_comm(const assembly *parts)
{
    const observer *seen = &parts->observer;
    comm_record comm = {.id = seen->id,
                        .meeting_id = seen->meeting_id,
                        .created_at = seen->created_at,
                        .ready_at = seen->ready_at,
                        .failed_at = seen->failed_at,
                        .called_at = seen->created_at,
                        .rank = parts->settings.rank,
                        .size = parts->settings.size,
                        .blamed = -1};
    if (seen->has_door)
        comm.door = *switchboard_address(parts->board);
    snprintf(comm.host, sizeof comm.host, "%s", parts->settings.host);
    snprintf(comm.name, sizeof comm.name, "%s", parts->settings.name);
    if (comm.failed_at) {
        const belay_failure *failure = abort_failure(&parts->comm->scope);
        comm.cause = failure->cause;
        comm.blamed = failure->rank;
        snprintf(comm.text, sizeof comm.text, "%s", failure->message);
    }
    return comm;
}

/* Those on a subnet of this rank's come first: they are the likeliest to answer. */
static void list_addresses(const nic_list *own, const nic_list *theirs, member_record *member)
{
    size_t count = 0;
    for (int wants_shared = 1; wants_shared >= 0; wants_shared--) {
        for (const nic *each = theirs->nics; each < theirs->nics + theirs->count; each++) {
            bool is_shared = false;
            for (uint32_t i = 0; i < own->count; i++)
                is_shared |= address_shares_subnet(&own->nics[i].address, &each->address) &&
                             !address_equals(&own->nics[i].address, &each->address);
            if (is_shared == wants_shared && each->transport == TRANSPORT_TCP &&
                !address_is_loopback(&each->address) && count < MEMBER_ADDRESSES_MAX)
                member->addresses[count++] = each->address;
        }
    }
}

static void add_members(report_draft *draft, const assembly *parts, bool with_counts)
{
    const roster *group = &parts->roster;
    for (int rank = 0; parts->observer.id && rank < group->size; rank++) {
        const rank_card *card = &group->cards[rank];
        member_record member = {.pid = card->pid,
                                .door = card->board,
                                .launch_number = card->launch_number,
                                .is_near = group->machine[rank] == group->machine[group->rank]};
        snprintf(member.host, sizeof member.host, "%s", card->host);
        list_addresses(&group->cards[group->rank].nics, &card->nics, &member);
        for (int on_stream = 0; with_counts && on_stream < 2; on_stream++) {
            member.sends[on_stream] = ledger_transfers_posted(
                parts->ledger, ledger_transfer_queue(on_stream, OP_SEND, rank));
            member.receives[on_stream] = ledger_transfers_posted(
                parts->ledger, ledger_transfer_queue(on_stream, OP_RECV, rank));
        }
        report_add(draft, RECORD_MEMBER, &member, sizeof member);
    }
}

void portrait_add_card(report_draft *draft, const assembly *parts)
{
    comm_record comm = describe_comm(parts);
    report_add(draft, RECORD_COMM, &comm, sizeof comm);
    report_add(draft, RECORD_KEY, &parts->settings.key, sizeof parts->settings.key);
    add_members(draft, parts, false);
}

/* ---- What ---- */

/* How long nothing has been posted, has started or has ended. */
static nanos time_at_rest(const recorder *past)
{
    nanos latest = 0;
    recorded_op op;
    for (uint64_t serial = recorder_newest(past); recorder_read(past, serial, &op); serial--)
        latest = nanos_max(nanos_max(latest, op.posted_at), nanos_max(op.started_at, op.ended_at));
    return latest ? clock_raw() - latest : 0;
}

static void add_waits(report_draft *draft, const assembly *parts)
{
    nanos least_age = -1;
    for (ledger_queue queue = 0; queue < ledger_queue_count(parts->settings.size); queue++) {
        ledger_view head;
        if (!ledger_view_head(parts->ledger, queue, &head))
            continue;
        /* The ledger's clock skips pauses, also those of a crowded machine; a person's does not. */
        least_age = least_age < 0 ? time_at_rest(ledger_recorder(parts->ledger)) : least_age;
        wait_record wait = {.label = label_from_signature(&head.signature, head.number),
                            .age = nanos_max(clock_now() - head.since, least_age),
                            .awaited = rank_bit(head.waiting_for),
                            .is_behind_stream = head.stage == STAGE_BEHIND_STREAM};
        report_add(draft, RECORD_WAIT, &wait, sizeof wait);
    }
}

static void add_decision(report_draft *draft, const recovery *calls, const comm_record *comm)
{
    unsigned topic = atomic_load(&calls->topic);
    wait_record wait = {.label = {.number = comm->decisions - 1, .kind = LABEL_AGREE},
                        .age = clock_now() - atomic_load(&calls->since)};
    if (topic != TOPIC_AGREE)
        wait.label.kind = topic == TOPIC_GROW ? LABEL_GROW : LABEL_SHRINK;
    if (topic && comm->decisions)
        report_add(draft, RECORD_WAIT, &wait, sizeof wait);
}

static void count_rail(rail_record *sum, const belay_rail_stats *stats, int peer, const char *host)
{
    snprintf(sum->name, sizeof sum->name, "%s", stats->name);
    snprintf(sum->transport, sizeof sum->transport, "%s", stats->transport);
    bool has_worked = stats->failovers || lost_rails_contain(stats->name, host);
    if (stats->state == BELAY_RAIL_UP)
        sum->up |= rank_bit(peer);
    else if (stats->state != BELAY_RAIL_UNTRIED)
        *(has_worked ? &sum->lost : &sum->never_up) |= rank_bit(peer);
    sum->failovers += stats->failovers;
    sum->bytes_sent += stats->bytes_sent;
    sum->bytes_received += stats->bytes_received;
}

static void add_rails(report_draft *draft, const assembly *parts)
{
    rail_record sums[REPORT_RAILS_MAX] = {0};
    for (int peer = 0; peer < parts->settings.size; peer++) {
        for (int rail = 0; rail < links_rail_count(parts->links, peer); rail++) {
            belay_rail_stats stats = {.size = sizeof stats};
            links_rail_stats(parts->links, peer, rail, &stats);
            rail_record *sum = sums;
            while (sum < sums + count_of(sums) - 1 && sum->name[0] &&
                   strcmp(sum->name, stats.name) != 0)
                sum++;
            count_rail(sum, &stats, peer, parts->roster.cards[peer].host);
        }
    }
    for (size_t i = 0; i < count_of(sums) && sums[i].name[0]; i++) {
        sums[i].is_unplugged = sums[i].lost && interface_is_unplugged(sums[i].name);
        report_add(draft, RECORD_RAIL, &sums[i], sizeof sums[i]);
    }
}

static void add_ops(report_draft *draft, const recorder *past, size_t wanted)
{
    uint64_t newest = recorder_newest(past);
    for (uint64_t back = wanted < RECORDER_ENTRIES ? wanted : RECORDER_ENTRIES; back-- > 0;) {
        recorded_op op;
        op_signature signature;
        if (!recorder_read(past, newest - back, &op))
            continue;
        memcpy(&signature, op.signature, sizeof signature);
        op_record record = {.label = label_from_signature(&signature, op.number),
                            .serial = newest - back,
                            .posted_at = op.posted_at,
                            .started_at = op.started_at,
                            .ended_at = op.ended_at,
                            .status = op.status};
        report_add(draft, RECORD_OP, &record, sizeof record);
    }
}

static void add_ready(report_draft *draft, const assembly *parts, comm_record *comm,
                      size_t ops_wanted)
{
    const recorder *past = ledger_recorder(parts->ledger);
    recorded_op last;
    /* It is overwritten only if the rank has posted a great deal just now. */
    if (recorder_read(past, recorder_newest(past), &last))
        comm->called_at = last.posted_at;
    else if (recorder_newest(past))
        comm->called_at = clock_raw();
    comm->decisions = atomic_load(&parts->recovery.calls);
    if (comm->decisions)
        comm->called_at = nanos_max(
            comm->called_at, clock_raw() - (clock_now() - atomic_load(&parts->recovery.since)));
    comm->finished = ledger_finished(parts->ledger);
    comm->posted = ledger_posted(parts->ledger);
    comm->left = links_left(parts->links);
    comm->quiet_for = clock_now() - atomic_load(&parts->comm->engine.active_at);

    report_add(draft, RECORD_COMM, comm, sizeof *comm);
    add_members(draft, parts, true);
    add_waits(draft, parts);
    add_decision(draft, &parts->recovery, comm);
    add_rails(draft, parts);
    add_ops(draft, past, ops_wanted);
}

static void add_unready(report_draft *draft, const assembly *parts, comm_record *comm)
{
    wait_record wait = {.label.kind = LABEL_CREATE, .age = clock_raw() - comm->created_at};
    bool is_creating = portrait_is_creating(parts) && parts->meeting;
    if (is_creating)
        wait.has_attendance =
            rendezvous_explain(parts->meeting, &wait.awaited, comm->text, sizeof comm->text);
    report_add(draft, RECORD_COMM, comm, sizeof *comm);
    add_members(draft, parts, false);
    if (is_creating)
        report_add(draft, RECORD_WAIT, &wait, sizeof wait);
}

void portrait_add_state(report_draft *draft, const assembly *parts, size_t ops_wanted,
                        const secret_key *key)
{
    comm_record comm = describe_comm(parts);
    comm.shares_key = key && memcmp(key, &parts->settings.key, sizeof *key) == 0;
    if (comm.ready_at)
        add_ready(draft, parts, &comm, ops_wanted);
    else
        add_unready(draft, parts, &comm);
}
