#include "comm/observer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "comm/portrait.h"
#include "inspect/answer.h"
#include "inspect/card.h"
#include "inspect/dump.h"
#include "recorder/lost_rails.h"
#include "transport/digest.h"
#include "util/fd.h"

/* How long the root gets to say who is missing, before a rank in create answers. */
#define CENSUS_TIME (200 * MILLISECOND)

/* A death fails all the communicators of a process, and each dump describes all of them. So those
 * that fail this soon after a dump share the next, which leaves the loop time for its watch. */
#define DUMP_GAP (50 * MILLISECOND)

static nanos last_dump_at;
static list_node observed = LIST_EMPTY(observed);

static void forget_in_child(void)
{
    list_init(&observed);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static assembly *assembly_at(list_node *node)
{
    return container_of(node, assembly, observer.node);
}

/* ---- The journal ---- */

static void note(const assembly *parts, journal_event *event, const char *text)
{
    event->comm_id = parts->observer.id;
    event->rank = parts->settings.rank;
    snprintf(event->comm_name, sizeof event->comm_name, "%s", parts->settings.name);
    snprintf(event->text, sizeof event->text, "%s", text);
    journal_add(event);
}

static void note_life(const assembly *parts, event_kind kind)
{
    const settings *settings = &parts->settings;
    char text[128];
    snprintf(text, sizeof text, "%s%srank %d of %d", settings->name, settings->name[0] ? ", " : "",
             settings->rank, settings->size);
    note(parts, &(journal_event){.kind = kind, .peer = -1}, text);
}

void observer_note_rail(const assembly *parts, const belay_rail_event *event)
{
    event_kind kind = event->state == BELAY_RAIL_UP ? EVENT_RAIL_UP : EVENT_RAIL_DOWN;
    note(parts, &(journal_event){.kind = kind, .peer = event->peer}, event->message);
    if (kind == EVENT_RAIL_DOWN)
        lost_rails_add(event->name, parts->roster.cards[event->peer].host);
}

/* ---- Reports ---- */

static void write_card(assembly *parts)
{
    report_draft draft;
    bool is_made = portrait_open(&draft);
    if (is_made) {
        portrait_add_card(&draft, parts);
        is_made = report_close(&draft);
    }
    if (!is_made || !card_write(&parts->observer.card, &draft))
        log_line(LOG_WARN, "belay status may not find rank %d: cannot write its card: %s",
                 parts->settings.rank, strerror(errno));
    free(draft.bytes);
}

static bool describe_process(report_draft *draft, size_t ops_wanted, const secret_key *key)
{
    if (!portrait_open(draft))
        return false;
    size_t count = 0;
    list_each (node, &observed)
        if (count++ < REPORT_COMMS_MAX)
            portrait_add_state(draft, assembly_at(node), ops_wanted, key);
    journal_event event;
    uint64_t newest = journal_newest();
    for (uint64_t back = JOURNAL_EVENTS; back-- > 0;)
        if (journal_read(newest - back, &event))
            report_add(draft, RECORD_EVENT, &event, sizeof event);
    return report_close(draft);
}

static void on_call(void *arg, int fd, const call_greeting *greeting)
{
    const assembly *asked = arg;
    nanos delay = 0;
    list_each (node, &observed) {
        assembly *parts = assembly_at(node);
        if (portrait_is_creating(parts) && parts->meeting) {
            rendezvous_ask_census(parts->meeting);
            delay = CENSUS_TIME;
        }
    }
    answer_start(fd, greeting, &asked->settings.key, delay, describe_process);
}

/* ---- Failure ---- */

/* One that has not got as far as a rank of its own is dumped under its parent's. */
static const belay_comm *named_in_dump(const assembly *parts)
{
    return parts->observer.is_open ? parts->comm : parts->comm->lineage.parent;
}

static void dump(const assembly *parts)
{
    const char *folder = parts->settings.dump_dir;
    list_each (node, &observed) {
        assembly *each = assembly_at(node);
        if (each->observer.is_dump_due && strcmp(each->settings.dump_dir, folder) == 0) {
            each->observer.is_dump_due = false;
            evtimer_del(&each->observer.dump_timer);
        }
    }
    const belay_comm *named = named_in_dump(parts);
    report_draft draft;
    bool is_made = describe_process(&draft, SIZE_MAX, NULL);
    dump_start(folder, named->rank, named->host, is_made ? &draft : NULL);
    last_dump_at = clock_raw();
}

static void on_dump_due(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    dump(arg);
}

static void dump_soon(assembly *parts)
{
    observer *self = &parts->observer;
    nanos wait = last_dump_at + DUMP_GAP - clock_raw();
    struct timeval delay = clock_timeval(wait);
    self->has_dump = true;
    evtimer_assign(&self->dump_timer, loop_base(LOOP_CONTROL), on_dump_due, parts);
    self->is_dump_due = wait > 0 && self->is_open && evtimer_add(&self->dump_timer, &delay) == 0;
    if (!self->is_dump_due)
        dump(parts);
}

void observer_note_failure(assembly *parts)
{
    observer *self = &parts->observer;
    const belay_failure *failure = abort_final_failure(&parts->comm->scope);
    if (!failure || self->failed_at)
        return;
    self->failed_at = clock_raw();
    journal_event event = {.kind = EVENT_FAILURE, .peer = failure->rank, .cause = failure->cause};
    note(parts, &event, failure->message);
    if (self->is_open)
        write_card(parts);
    if (parts->settings.dump_dir[0] && named_in_dump(parts) && !list_is_empty(&observed))
        dump_soon(parts);
}

void observer_flush(assembly *parts)
{
    observer_note_failure(parts);
    if (parts->observer.is_dump_due)
        dump(parts);
}

void observer_await_dump(const assembly *parts)
{
    if (parts->observer.has_dump)
        dumps_await();
}

/* ---- Its life ---- */

static uint64_t first_word(const void *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

void observer_open(assembly *parts)
{
    observer *self = &parts->observer;
    const meeting_point *point = &parts->building.plan.point;
    digest place = point->has_id
                       ? digest_sign(&parts->settings.key, &point->id, sizeof point->id)
                       : digest_sign(&parts->settings.key, point->root, strlen(point->root));
    self->is_open = true;
    self->has_door = false;
    self->id = 0;
    self->card = -1;
    self->meeting_id = first_word(place.bytes);
    self->created_at = clock_raw();
    list_append(&observed, &self->node);
    write_card(parts);
}

void observer_refresh(assembly *parts)
{
    observer *self = &parts->observer;
    const rank_card *cards = parts->roster.cards;
    bool has_new_door = parts->board && !self->has_door;
    bool has_just_met = !self->id && cards && cards[0].board.port;
    if (has_new_door) {
        self->has_door = true;
        switchboard_serve(parts->board, CALL_STATUS, on_call, parts);
    }
    if (has_just_met)
        self->id = first_word(cards[0].board.nonce);
    if (has_new_door || has_just_met)
        write_card(parts);
}

void observer_note_ready(assembly *parts)
{
    parts->observer.ready_at = clock_raw();
    note_life(parts, EVENT_CREATED);
    write_card(parts);
}

void observer_close(assembly *parts)
{
    observer *self = &parts->observer;
    if (!self->is_open)
        return;
    if (self->has_door)
        switchboard_serve(parts->board, CALL_STATUS, NULL, NULL);
    if (!parts->teardown.is_clearing)
        note_life(parts, EVENT_DESTROYED);
    list_remove(&self->node);
    fd_close(&self->card);
    self->is_open = false;
}
