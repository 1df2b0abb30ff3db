#include "chaos_report.h"

#include <stdio.h>
#include <sys/wait.h>

/* The feed tells of traffic four times a second. */
#define IDLE_AFTER 1.0

static fault_text duration_text(const char *sign, double seconds)
{
    fault_text words;
    if (seconds < 10)
        snprintf(words.text, sizeof words.text, "%s%.0f ms", sign, seconds * 1e3);
    else
        snprintf(words.text, sizeof words.text, "%s%.1f s", sign, seconds);
    return words;
}

static fault_text delay_text(const timeline_entry *entry, double time, const char *otherwise)
{
    fault_text words;
    snprintf(words.text, sizeof words.text, "%s", otherwise);
    return time ? duration_text("+", time - entry->struck) : words;
}

/* Until its restore, or the last operation. */
static double time_in_force(const timeline *history, const timeline_entry *entry)
{
    const fault_target *target = &entry->blow.target;
    for (const timeline_entry *later = entry; later < history->entries + history->count; later++)
        if (later->blow.kind == FAULT_RESTORE && later->blow.target.hosts & target->hosts &&
            later->blow.target.rails & target->rails)
            return later->struck - entry->struck;
    return history->last_operation - entry->struck;
}

/* Says why the fault may have proved nothing, and gives whether it did. */
static bool print_doubt(const timeline *history, const timeline_entry *entry)
{
    fault_text target = fault_target_name(&history->shape, &entry->blow.target);
    bool is_on_network = (CABLE_FAULTS | 1U << FAULT_PARTITION) >> entry->blow.kind & 1;
    double idle_for = entry->struck - entry->last_traffic;
    if (entry->hit_nobody)
        printf("%11s%s was not running\n", "", target.text);
    else if (is_on_network && !entry->last_traffic)
        printf("%11s%s carried no traffic before this fault\n", "", target.text);
    else if (is_on_network && idle_for > IDLE_AFTER)
        printf("%11s%s carried no traffic in the %.1f s before this fault\n", "", target.text,
               idle_for);
    else if (is_on_network && !entry->detected && !entry->met_traffic &&
             time_in_force(history, entry) > IDLE_AFTER / 2)
        printf("%11s%s carried no traffic during this fault\n", "", target.text);
    else
        return false;
    return true;
}

static void print_entry(const timeline *history, const timeline_entry *entry, double start)
{
    bool is_restore = entry->blow.kind == FAULT_RESTORE;
    fault_text name;
    snprintf(name.text, sizeof name.text, "%s %s", fault_kind_name(entry->blow.kind),
             fault_target_name(&history->shape, &entry->blow.target).text);
    bool can_resume = entry->detected && !is_restore;
    printf("%8.3fs  %-24s %10s %10s %14s\n", entry->struck - start, name.text,
           delay_text(entry, entry->detected, is_restore ? "-" : "no").text,
           can_resume ? delay_text(entry, entry->resumed, "never").text : "-",
           entry->longest_stall && (entry->resumed || !can_resume)
               ? duration_text("", entry->longest_stall).text
               : "-");
    if (entry->detected)
        printf("%11s%s\n", "", entry->first_word);
    else if (entry->cut_out)
        printf("%11sit lasted into a failure that is shown at another fault\n", "");
}

/* Is it the side of a split that has the quorum? Who counts for that is not known here once ranks
 * have been lost, so then it is enough that the side may have it, and has not failed. */
static bool has_won(int ranks, uint64_t side, uint64_t lost, uint64_t failed)
{
    int votes = 2 * __builtin_popcountll(side);
    if (!lost)
        return votes + (int)(side & 1) > ranks;
    return votes + __builtin_popcountll(lost) >= ranks && !(failed & side);
}

/* The ranks whose failure is that of a process which a fault put out of the job. A split may cost
 * either side. */
static uint64_t find_excused(const timeline *history, const rehearsal_outcome *outcome)
{
    const layout *shape = &history->shape;
    uint64_t excused = 0;
    uint64_t casualties = 0;
    uint64_t killed = 0;
    for (int i = 0; i < history->count; i++) {
        const fault *blow = &history->entries[i].blow;
        uint64_t side = history->entries[i].cut_out;
        killed |= blow->kind == FAULT_KILL ? blow->target.ranks : 0;
        if (!side)
            continue;
        int first_host = layout_host_of(shape, __builtin_ctzll(side));
        bool holds_together =
            blow->kind == FAULT_PARTITION ||
            (blow->kind != FAULT_STOP && side == layout_ranks_on(shape, 1U << first_host));
        bool goes_on =
            holds_together && has_won(shape->ranks, side, casualties | killed, outcome->failed);
        uint64_t losers = goes_on ? layout_ranks_on(shape, ~0U) & ~side : side;
        casualties |= losers;
        for (int rank = 0; rank < shape->ranks; rank++)
            if (timeline_reaches(history, &history->entries[i], outcome->started_at[rank]))
                excused |= losers & UINT64_C(1) << rank;
    }
    return excused;
}

static void print_failure(const rehearsal_outcome *outcome, uint64_t failed)
{
    int rank = __builtin_ctzll(failed);
    int status = outcome->wait_statuses[rank];
    int others = __builtin_popcountll(failed) - 1;
    if (outcome->is_mpirun)
        printf("mpirun");
    else
        printf("rank %d", rank);
    if (WIFSIGNALED(status))
        printf(" was killed by signal %d", WTERMSIG(status));
    else
        printf(" exited with status %d", WEXITSTATUS(status));
    if (others)
        printf(", and %d more failed", others);
}

static bool print_verdict(const timeline *history, const rehearsal_outcome *outcome)
{
    uint64_t failed = outcome->failed;
    if (!outcome->is_mpirun)
        failed &= ~find_excused(history, outcome);
    bool has_survived = !outcome->timed_out && !failed && outcome->succeeded;
    printf("Verdict: %s: ", has_survived ? "survived" : "failed");
    if (outcome->timed_out)
        printf("the program was still running when its time was up");
    else if (failed)
        print_failure(outcome, failed);
    else if (!outcome->succeeded)
        printf("no rank was left to finish");
    else if (outcome->is_mpirun)
        printf("mpirun exited with status 0");
    else
        printf("%d of %d ranks exited with status 0", __builtin_popcountll(outcome->succeeded),
               history->shape.ranks);
    return has_survived;
}

bool report_rehearsal(const timeline *history, const rehearsal_outcome *outcome)
{
    int doubts = 0;
    printf("\n%9s  %-24s %10s %10s %14s\n", "time", "fault", "detected", "resumed",
           "longest stall");
    if (history->longest_calm_stall)
        printf("%9s  %-24s %10s %10s %14s\n", "", "none yet", "", "",
               duration_text("", history->longest_calm_stall).text);
    for (int i = 0; i < history->count; i++) {
        print_entry(history, &history->entries[i], outcome->start);
        doubts += print_doubt(history, &history->entries[i]);
    }
    printf("\n");

    bool has_survived = print_verdict(history, outcome);
    if (history->open_stall)
        printf("; its last Belay operation had ended %s before",
               duration_text("", history->open_stall).text);
    if (!history->first_operation)
        printf("; it finished no Belay operation");
    if (doubts)
        printf("; %d of the faults hit nothing that was in use", doubts);
    if (history->count < outcome->planned)
        printf("; it ended before the last %d of the faults", outcome->planned - history->count);
    printf("\n");
    return has_survived;
}
