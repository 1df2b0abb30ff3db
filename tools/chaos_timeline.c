#include "chaos_timeline.h"

#include <belay.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* How many faults back an event may have its cause. */
#define MEMORY 64

static bool is_on_cables(const timeline_entry *entry)
{
    return CABLE_FAULTS >> entry->blow.kind & 1;
}

static bool has_cable(const fault_target *target, cable at)
{
    return target->hosts >> at.host & target->rails >> at.rail & 1;
}

/* Gives the ranks of the hosts that have just lost their last cable. */
static uint64_t note_cables(timeline *self, const fault *blow)
{
    unsigned all_rails = (1U << self->shape.rails) - 1;
    unsigned stranded = 0;
    for (int host = 0; host < self->shape.hosts; host++) {
        if (!(blow->target.hosts >> host & 1))
            continue;
        if (blow->kind == FAULT_RESTORE)
            self->broken_rails[host] &= ~blow->target.rails;
        else
            self->broken_rails[host] |= blow->target.rails;
        stranded |= (unsigned)(self->broken_rails[host] == all_rails) << host;
    }
    return layout_ranks_on(&self->shape, stranded);
}

timeline_entry *timeline_add_fault(timeline *self, const fault *blow, double now)
{
    timeline_entry *entry = &self->entries[self->count++];
    *entry = (timeline_entry){.blow = *blow, .struck = now};
    if (is_on_cables(entry) || blow->kind == FAULT_RESTORE)
        entry->cuts_off = note_cables(self, blow);
    else if (blow->kind != FAULT_KILL)
        entry->cuts_off = blow->target.ranks;
    for (int host = 0; host < self->shape.hosts; host++)
        for (int rail = 0; rail < self->shape.rails; rail++)
            if (has_cable(&blow->target, (cable){host, rail}))
                entry->last_traffic = fmax(entry->last_traffic, self->last_traffic[host][rail]);
    return entry;
}

/* Steps back from `later`, or from the end if that is NULL, through the faults struck by then. */
static timeline_entry *earlier(const timeline *self, const timeline_entry *later, double time)
{
    int index = later ? (int)(later - self->entries) : self->count;
    while (--index >= 0 && index >= self->count - MEMORY)
        if (self->entries[index].struck <= time && !self->entries[index].hit_nobody)
            return &self->entries[index];
    return NULL;
}

static void detect(timeline_entry *entry, double time, const char *message)
{
    if (entry->detected)
        return;
    entry->detected = time;
    snprintf(entry->first_word, sizeof entry->first_word, "%s", message);
}

/* ---- Rails ---- */

static bool find_cable(const timeline *self, const char *nic, cable *at)
{
    for (at->host = 0; nic && at->host < self->shape.hosts; at->host++)
        for (at->rail = 0; at->rail < self->shape.rails; at->rail++)
            if (strcmp(cluster_nic_name(*at).text, nic) == 0)
                return true;
    return false;
}

static void note_traffic(timeline *self, double time, cable at)
{
    self->last_traffic[at.host][at.rail] = time;
    for (timeline_entry *entry = NULL; (entry = earlier(self, entry, time));) {
        if (!has_cable(&entry->blow.target, at))
            continue;
        if (entry->blow.kind == FAULT_RESTORE)
            return;
        entry->met_traffic = true;
    }
}

static void read_rail(timeline *self, double time, const char *kind, char *rest)
{
    cable ends[2];
    if (!find_cable(self, strsep(&rest, " "), &ends[0]) ||
        !find_cable(self, strsep(&rest, " "), &ends[1]))
        return;
    if (strcmp(kind, "sent") == 0) {
        note_traffic(self, time, ends[0]);
        note_traffic(self, time, ends[1]);
        return;
    }

    bool is_back = strcmp(kind, "back") == 0;
    for (timeline_entry *entry = NULL; rest && (entry = earlier(self, entry, time));) {
        const fault *blow = &entry->blow;
        bool fits = is_back ? blow->kind == FAULT_RESTORE
                            : is_on_cables(entry) || blow->kind == FAULT_PARTITION;
        if (fits && (has_cable(&blow->target, ends[0]) || has_cable(&blow->target, ends[1]))) {
            detect(entry, time, rest);
            return;
        }
    }
}

/* ---- Failures ---- */

static uint64_t freed_by(const timeline *self, const timeline_entry *entry, const fault *later)
{
    const fault_target *target = &later->target;
    bool is_partition = entry->blow.kind == FAULT_PARTITION;
    if (later->kind != FAULT_RESTORE)
        return is_partition && later->kind == FAULT_PARTITION ? UINT64_MAX : 0;
    if (is_on_cables(entry))
        return layout_ranks_on(&self->shape, target->hosts);
    return is_partition && !target->hosts ? 0 : target->ranks;
}

static uint64_t still_cut_off(const timeline *self, const timeline_entry *entry, double time)
{
    uint64_t ranks = entry->cuts_off;
    for (const timeline_entry *later = entry + 1;
         ranks && later < self->entries + self->count && later->struck <= time; later++)
        ranks &= ~freed_by(self, entry, &later->blow);
    return ranks;
}

bool timeline_reaches(const timeline *self, const timeline_entry *entry, double started)
{
    return entry->struck >= started ||
           (entry->blow.kind != FAULT_STOP && still_cut_off(self, entry, started));
}

static void cut_out_the_absent(timeline *self, double time)
{
    for (timeline_entry *entry = NULL; (entry = earlier(self, entry, time));)
        entry->cut_out |= still_cut_off(self, entry, time);
}

static bool is_from_silence(long cause)
{
    return cause == BELAY_ERR_PEER_SILENT || cause == BELAY_ERR_LINK ||
           cause == BELAY_ERR_EXCLUDED || cause == BELAY_ERR_NO_QUORUM;
}

/* A verdict on silence comes long after its cause, with other faults between or just after its
 * restore, and a rank that was stopped tells of a failure later still. */
static int fitness(const timeline *self, const timeline_entry *entry, const timeline_process *from,
                   double time, long cause)
{
    bool is_kill = entry->blow.kind == FAULT_KILL;
    if (cause == BELAY_ERR_PEER_DEAD ? !is_kill : !entry->cuts_off)
        return 0;
    if (entry->failed_a_communicator)
        return entry->struck > from->working_since ? 2 : 0;
    return is_kill || still_cut_off(self, entry, time) ? 3 : is_from_silence(cause);
}

/* The latest of those that fit best. */
static timeline_entry *find_culprit(const timeline *self, const timeline_process *from, double time,
                                    long cause)
{
    timeline_entry *culprit = NULL;
    int best = -1;
    for (timeline_entry *entry = NULL; (entry = earlier(self, entry, time));) {
        int fit = entry->blow.kind == FAULT_RESTORE ? -1 : fitness(self, entry, from, time, cause);
        culprit = fit > best ? entry : culprit;
        best = fit > best ? fit : best;
    }
    return culprit;
}

static void read_failure(timeline *self, timeline_process *from, double time, char *message)
{
    long cause = strtol(message, &message, 10);
    message += *message == ' ';
    /* The ranks of a communicator pass one message round. */
    if (strncmp(message, self->last_failure, sizeof self->last_failure - 1) != 0) {
        snprintf(self->last_failure, sizeof self->last_failure, "%s", message);
        self->last_culprit = find_culprit(self, from, time, cause);
    }
    /* A death that no fault has dealt is the program's own, whatever is broken at the time. */
    if (cause != BELAY_ERR_PEER_DEAD)
        cut_out_the_absent(self, time);
    from->has_failed = true;

    timeline_entry *culprit = self->last_culprit;
    if (!culprit)
        return;
    if (!from->failed_by || culprit < from->failed_by)
        from->failed_by = culprit;
    if (is_from_silence(cause) && !culprit->cut_out)
        culprit->cut_out = culprit->cuts_off;
    if (culprit->failed_a_communicator)
        return;
    culprit->failed_a_communicator = true;
    culprit->resumed = 0;
    detect(culprit, time, message);
    snprintf(culprit->first_word, sizeof culprit->first_word, "%s", message);
}

/* A job that goes on after a failure has left behind whoever is cut off. */
static void note_recovery(timeline *self, timeline_process *from, double time)
{
    cut_out_the_absent(self, time);
    for (timeline_entry *entry = from->failed_by; entry && entry < self->entries + self->count;
         entry++)
        if (entry->failed_a_communicator && entry->detected <= time)
            entry->resumed = fmax(entry->resumed, time);
    from->has_failed = false;
    from->failed_by = NULL;
}

/* ---- Operations ---- */

/* A stall belongs to the faults that came during it, or else to the last one before it. */
static void note_stall(timeline *self, double from, double to)
{
    bool is_placed = false;
    for (timeline_entry *entry = NULL; (entry = earlier(self, entry, to));) {
        if (entry->blow.kind == FAULT_RESTORE)
            continue;
        if (is_placed && entry->struck <= from)
            return;
        entry->longest_stall = fmax(entry->longest_stall, to - from);
        is_placed = true;
    }
    if (!is_placed)
        self->longest_calm_stall = fmax(self->longest_calm_stall, to - from);
}

static void read_operation(timeline *self, timeline_process *from, double time)
{
    double before = from->last_operation;
    from->last_operation = time;
    self->last_operation = time;
    if (!self->first_operation)
        self->first_operation = time;
    if (from->has_failed || !before)
        from->working_since = time;
    if (from->has_failed)
        note_recovery(self, from, time);
    if (!before)
        return;

    note_stall(self, before, time);
    for (timeline_entry *entry = NULL; (entry = earlier(self, entry, time));)
        if (!entry->failed_a_communicator && before < entry->detected && entry->detected <= time)
            entry->resumed = fmax(entry->resumed, time);
}

void timeline_time_is_up(timeline *self, double now)
{
    if (!self->last_operation)
        return;
    self->open_stall = now - self->last_operation;
    note_stall(self, self->last_operation, now);
}

static timeline_process *find_process(timeline *self, long pid)
{
    timeline_process *stalest = self->processes;
    for (timeline_process *each = stalest; each < self->processes + TIMELINE_PROCESSES; each++) {
        if (each->pid == pid)
            return each;
        stalest = each->last_seen < stalest->last_seen ? each : stalest;
    }
    *stalest = (timeline_process){.pid = pid};
    return stalest;
}

void timeline_read(timeline *self, char *line)
{
    double time = (double)strtoll(line, &line, 10) * 1e-9;
    long pid = strtol(line, &line, 10);
    if (time <= 0 || pid <= 0 || *line++ != ' ')
        return;

    timeline_process *from = find_process(self, pid);
    from->last_seen = time;
    const char *kind = strsep(&line, " ");
    if (strcmp(kind, "ok") == 0)
        read_operation(self, from, time);
    else if (strcmp(kind, "failed") == 0 && line)
        read_failure(self, from, time, line);
    else if (!strcmp(kind, "sent") || !strcmp(kind, "lost") || !strcmp(kind, "back"))
        read_rail(self, time, kind, line);
}
