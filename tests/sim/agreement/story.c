#include "sim/agreement/story.h"

#include <string.h>

#include "sim/agreement/faults.h"

/* Every doubt and goodbye floods the group, so a large one can afford only a few. */
#define ISLAND_MAX 40
#define LARGE_ISLAND_MAX 3
#define LARGE 100
#define LONG_CALL (10 * PEER_TIMEOUT)

const char *const genre_names[GENRES] = {"hiccups", "one fault", "deaths", "partition", "storm"};

typedef struct story {
    agenda time;
    genre genre;
    group_plan plan;
    fault_series series;
} story;

/* ---- Making it up ---- */

static int pick_size(agenda *time, int least)
{
    /* Small groups have the ties and are cheap. 17 ranks make a deeper tree, and 65 a longer set.
     */
    int most = agenda_one_in(time, 400) ? 70 : agenda_one_in(time, 12) ? 20 : 7;
    return least + agenda_pick(time, most - least + 1);
}

static void plan_group(story *self, int size)
{
    static const motion_topic scripts[][CALLS_MAX] = {
        {TOPIC_AGREE, TOPIC_AGREE, TOPIC_AGREE, TOPIC_AGREE},
        {TOPIC_AGREE, TOPIC_SHRINK, TOPIC_COMMIT, TOPIC_AGREE},
        {TOPIC_AGREE, TOPIC_GROW, TOPIC_COMMIT, TOPIC_AGREE},
        {TOPIC_SHRINK, TOPIC_COMMIT, TOPIC_SHRINK, TOPIC_COMMIT},
    };
    static const nanos spans[] = {0, 50 * MICROSECOND, 400 * MICROSECOND, 2 * MILLISECOND};
    agenda *time = &self->time;
    group_plan *plan = &self->plan;
    bool is_storm = self->genre == GENRE_STORM;
    plan->size = size ? size : pick_size(time, is_storm || self->genre == GENRE_HICCUPS ? 2 : 3);
    plan->mesh = (mesh_plan){.latency = 20 * MICROSECOND, .redial = PEER_TIMEOUT / 4};
    plan->mesh.jitter = spans[1 + agenda_pick(time, 3)];
    plan->mesh.reorders = agenda_one_in(time, 3);
    plan->mesh.pledge_percent = is_storm && agenda_one_in(time, 4) ? 50 : 100;
    plan->call_count = 2 + agenda_pick(time, CALLS_MAX - 1);
    memcpy(plan->topics, scripts[agenda_pick(time, 4)], sizeof plan->topics);
    plan->think = spans[agenda_pick(time, 4)];
    plan->lingers = agenda_one_in(time, 3) || plan->size > LARGE;
    plan->call_timeout = LONG_CALL;
    if (is_storm && !agenda_one_in(time, 4))
        plan->call_timeout = PEER_TIMEOUT / 4 + agenda_span(time, 3 * PEER_TIMEOUT);
}

/* It falls within the calls, often on the rank that has just spoken, or on the proposer. */
static fault *add_fault(story *self, fault_kind kind, nanos lasts)
{
    agenda *time = &self->time;
    int size = self->plan.size;
    int calls = self->series.count ? 2 : self->plan.call_count;
    fault *made = &self->series.faults[self->series.count++];
    *made = (fault){.kind = kind, .lasts = lasts, .ways = WAY_BOTH};
    made->victim = agenda_one_in(time, 4) ? 0 : agenda_pick(time, size);
    if (agenda_one_in(time, 3))
        made->victim = LAST_SENDER;
    made->other = 1 + agenda_pick(time, size - 1);
    made->fuse = agenda_pick(time, 4 * (size - 1) * calls);
    if (agenda_one_in(time, 3))
        made->delay = agenda_span(time, 2 * self->plan.mesh.jitter);
    return made;
}

static void vary_wall(story *self, fault *wall, int island_most)
{
    int limit = self->plan.size > LARGE ? LARGE_ISLAND_MAX : ISLAND_MAX;
    wall->others = agenda_pick(&self->time, island_most < limit ? island_most : limit);
    wall->rejects = agenda_one_in(&self->time, 2);
    if (agenda_one_in(&self->time, 2))
        wall->ways = agenda_one_in(&self->time, 2) ? WAY_IN : WAY_OUT;
}

static void plan_hiccups(story *self)
{
    static const fault_kind kinds[] = {FAULT_PAUSE, FAULT_LATE,      FAULT_RESET,
                                       FAULT_SLOW,  FAULT_PARTITION, FAULT_CUT};
    agenda *time = &self->time;
    int count = 1 + agenda_pick(time, 3);
    for (int i = 0; i < count; i++) {
        fault_kind kind = kinds[agenda_pick(time, 6)];
        fault *made = add_fault(self, kind, agenda_span(time, PEER_TIMEOUT / 3 / count));
        vary_wall(self, made, self->plan.size - 1);
        made->rejects = false;
    }
}

static void plan_one_fault(story *self)
{
    agenda *time = &self->time;
    fault_kind kind = (fault_kind)agenda_pick(time, FAULT_CUT + 1);
    /* Any pause or partition counts as one fault, also one that ends as the others give up. */
    nanos lasts = agenda_one_in(time, 2) ? NANOS_NEVER : agenda_span(time, 2 * PEER_TIMEOUT);
    fault *made = add_fault(self, kind, lasts);
    vary_wall(self, made, 1);
    made->rejects = false;
}

static void plan_deaths(story *self, int minority)
{
    /* Where all ranks have pledged to each other, any number of deaths can be proved. */
    bool are_proved = self->plan.size <= 5 && agenda_one_in(&self->time, 2);
    int count = are_proved ? self->plan.size - 1 : minority;
    for (int i = 0; i < count && i < 4; i++)
        add_fault(self, !are_proved && agenda_one_in(&self->time, 4) ? FAULT_VANISH : FAULT_KILL,
                  0);
}

static void plan_storm(story *self)
{
    agenda *time = &self->time;
    for (int count = 1 + agenda_pick(time, FAULTS_MAX - 2); count; count--) {
        fault_kind kind = (fault_kind)agenda_pick(time, FAULT_KINDS);
        if (agenda_one_in(time, 2))
            kind = agenda_one_in(time, 2) ? FAULT_KILL : FAULT_PARTITION;
        nanos lasts = agenda_span(time, 3 * PEER_TIMEOUT) >> agenda_pick(time, 4);
        fault *made = add_fault(self, kind, agenda_one_in(time, 4) ? NANOS_NEVER : lasts);
        vary_wall(self, made, self->plan.size - 1);
        if (self->series.count > 1 && agenda_one_in(time, 4)) {
            made->fuse = 0;
            made->delay = agenda_span(time, 3 * PEER_TIMEOUT / 2) >> agenda_pick(time, 8);
        }
    }
}

static void plan_faults(story *self)
{
    int minority = (self->plan.size - 1) / 2;
    if (self->genre == GENRE_HICCUPS) {
        plan_hiccups(self);
    } else if (self->genre == GENRE_ONE_FAULT) {
        plan_one_fault(self);
    } else if (self->genre == GENRE_DEATHS) {
        plan_deaths(self, minority);
    } else if (self->genre == GENRE_PARTITION) {
        fault *wall = add_fault(self, FAULT_PARTITION, NANOS_NEVER);
        vary_wall(self, wall, minority);
        wall->ways = WAY_BOTH;
    } else {
        plan_storm(self);
    }
}

/* ---- How it must end ---- */

static void expect_success(group *all, int rank)
{
    const player *each = &all->players[rank];
    if (each->calls_ended_ok < all->plan.call_count)
        auditor_object(&all->auditor, "a healthy rank is lost: call %d of rank %d ends with %s",
                       each->calls_ended_ok, rank, belay_status_name(each->last_outcome));
}

static void expect_no_loss(group *all)
{
    for (int rank = 0; rank < all->plan.size; rank++) {
        expect_success(all, rank);
        if (all->players[rank].blames >= 0)
            auditor_object(&all->auditor, "rank %d blames %d for a hiccup", rank,
                           all->players[rank].blames);
    }
}

static bool is_reason_for(loss_reason reason, const fault *cause)
{
    static const loss_reason reasons[] = {
        [FAULT_KILL] = LOSS_GONE,    [FAULT_VANISH] = LOSS_SILENT, [FAULT_LEAVE] = LOSS_GONE,
        [FAULT_PAUSE] = LOSS_SILENT, [FAULT_LATE] = LOSS_LATE,     [FAULT_EXCLUDE] = LOSS_BARRED};
    if (cause->kind > FAULT_EXCLUDE)
        return reason == LOSS_SILENT || reason == LOSS_GONE;
    /* As behind a wall, a rank that wakes may leave before all have missed it. */
    bool has_woken = cause->kind == FAULT_PAUSE && cause->lasts != NANOS_NEVER;
    return reason == reasons[cause->kind] || (has_woken && reason == LOSS_GONE);
}

static void expect_one_culprit(group *all, const fault *cause)
{
    int culprit = cause->has_struck ? cause->victim : -1;
    /* Either end of a cut will do, if all name the same. */
    bool is_cut = cause->has_struck && cause->kind == FAULT_CUT;
    if (is_cut && all->players[cause->other].calls_ended_ok < all->plan.call_count)
        culprit = cause->other;
    int blamed = is_cut ? -1 : culprit;

    for (int rank = 0; rank < all->plan.size; rank++) {
        int blames = all->players[rank].blames;
        loss_reason reason = auditor_loss(&all->auditor, rank);
        if (rank == culprit && reason != LOSS_REASONS && !is_reason_for(reason, cause))
            auditor_object(&all->auditor, "rank %d is lost for the wrong reason, %d", rank, reason);
        if (rank == culprit)
            continue;
        expect_success(all, rank);
        if (blamed < 0 && is_cut && (blames == cause->victim || blames == cause->other))
            blamed = blames;
        if (blames >= 0 && blames != blamed)
            auditor_object(&all->auditor, "one fault has two culprits: rank %d blames %d, not %d",
                           rank, blames, blamed);
    }
}

static void judge_ending(const story *self, group *all)
{
    if (self->genre == GENRE_HICCUPS)
        expect_no_loss(all);
    else if (self->genre == GENRE_ONE_FAULT)
        expect_one_culprit(all, &self->series.faults[0]);
    else if (self->genre != GENRE_STORM)
        for (int rank = 0; rank < all->plan.size; rank++)
            if (!self->series.is_touched[rank])
                expect_success(all, rank);
}

/* ---- Telling it ---- */

static story_result sum_up(const story *self, const group *all)
{
    story_result result = {.genre = self->genre, .size = all->plan.size};
    for (int i = 0; i < self->series.count; i++)
        result.faults += self->series.faults[i].has_struck;
    for (int call = 0; call < CALLS_MAX; call++)
        result.decisions += all->auditor.decisions[call] != NULL;
    for (int rank = 0; rank < all->plan.size; rank++)
        result.lost += auditor_loss(&all->auditor, rank) != LOSS_REASONS;
    memcpy(result.objection, all->auditor.objection, sizeof result.objection);
    return result;
}

story_result story_tell(uint64_t seed, int size, bool traces)
{
    /* Half of the stories are storms. */
    uint64_t lot = seed % (2 * GENRE_STORM);
    story self = {.genre = lot < GENRE_STORM ? (genre)lot : GENRE_STORM, .plan.traces = traces};
    agenda_init(&self.time, seed);
    plan_group(&self, size);
    plan_faults(&self);

    group *all = group_new(&self.time, &self.plan);
    group_trace(all, "%s: %d ranks, %d calls of %s each%s", genre_names[self.genre], self.plan.size,
                self.plan.call_count, clock_describe(self.plan.call_timeout).text,
                self.plan.lingers ? ", no destroy" : "");
    group_start(all);
    faults_begin(&self.series, all);
    while ((all->busy || self.series.pauses) && !all->auditor.objection[0])
        agenda_run_next(&self.time);
    judge_ending(&self, all);

    story_result result = sum_up(&self, all);
    faults_free(&self.series);
    group_free(all);
    agenda_free(&self.time);
    return result;
}
