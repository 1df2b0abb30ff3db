/* What each rank of a drill does. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "drill_board.h"
#include "harness/trial.h"

static drill_board *board_of(const job_rank *self)
{
    return ((const drill *)self->arg)->board;
}

static drill_seat *seat_of(const job_rank *self)
{
    return &board_of(self)->seats[self->rank];
}

cluster_text drill_rail_name(cable at)
{
    cluster_text nic = cluster_nic_name(at);
    cluster_text name;
    snprintf(name.text, sizeof name.text, "%s%s", this_medium.is_rdma ? "rxe_" : "", nic.text);
    return name;
}

/* In the guest every rank sees every host's devices. */
static void keep_to_own_devices(job_rank *self, int rails)
{
    char names[128] = "";
    for (int rail = 0; rail < rails; rail++) {
        cluster_text name = drill_rail_name((cable){self->host, rail});
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", rail ? "," : "",
                 name.text);
    }
    rank_set(self, "rails", names);
}

void drill_prepare_rank(job_rank *self)
{
    const drill *d = self->arg;
    expect(dup2(seat_of(self)->log_pipe, STDERR_FILENO) == STDERR_FILENO);
    expect_done(cluster_enter(d->network, self->host));

    if (this_medium.is_rdma) {
        keep_to_own_devices(self, d->plan.rails);
    } else {
        cluster_text address = cluster_address(d->network, (cable){d->plan.hosts[0] - 'a', 0});
        char root[80];
        snprintf(root, sizeof root, d->plan.ipv6 ? "[%s]:%d" : "%s:%d", address.text,
                 job_root_port(self->job));
        rank_set(self, "root", root);
    }
    if (d->plan.prepare)
        d->plan.prepare(self);
}

/* ---- Reporting ---- */

static void record_event(belay_comm *comm, const belay_rail_event *event, void *arg)
{
    belay_rail_stats stats = {.size = sizeof stats};
    belay_status status = belay_comm_rail_stats(comm, event->peer, event->rail, &stats);
    if (status == BELAY_ERR_STALE) /* destroy has begun */
        return;
    expect_status(status, BELAY_OK);
    expect(strcmp(event->name, stats.name) == 0);
    expect_contains(event->message, event->name);

    drill_seat *seat = arg;
    expect(seat->event_count < DRILL_EVENTS_MAX);
    rail_record *record = &seat->events[seat->event_count];
    *record = (rail_record){.peer = event->peer, .rail = event->rail, .state = event->state};
    snprintf(record->message, sizeof record->message, "%s", event->message);
    seat->event_count++;
}

static void take_snapshot(const job_rank *self, drill_seat *seat)
{
    for (int peer = 0; peer < self->size; peer++) {
        int count = belay_comm_rail_count(self->comm, peer);
        expect(count >= 0 && count <= DRILL_RAILS_MAX);
        seat->rail_counts[peer] = count;
        for (int rail = 0; rail < count; rail++) {
            belay_rail_stats *stats = &seat->rails[peer][rail];
            stats->size = sizeof *stats;
            expect(belay_comm_rail_stats(self->comm, peer, rail, stats) == BELAY_OK);
        }
    }
}

static void *answer_questions(void *arg)
{
    const job_rank *self = arg;
    drill_seat *seat = seat_of(self);
    for (;;) {
        if (sem_wait(&seat->question) != 0)
            continue;
        if (board_of(self)->is_dismissed)
            return NULL;
        take_snapshot(self, seat);
        seat->answers++;
    }
}

/* ---- Rounds ---- */

static bool begin_round(drill_board *board, int round, drill_work *work)
{
    pthread_mutex_lock(&board->lock);
    if (round == board->rounds_begun && !board->is_ending)
        board->work_of_round[board->rounds_begun++ % 4] = board->next_work;
    bool is_run = round < board->rounds_begun;
    *work = board->work_of_round[round % 4];
    pthread_mutex_unlock(&board->lock);
    return is_run;
}

static belay_status run_barrier(job_rank *self)
{
    belay_token token = 0;
    belay_barrier(self->comm, &self->opts, &token);
    return belay_wait(token, PATIENCE_MS);
}

static belay_status run_allreduce(job_rank *self, drill_work work, int round)
{
    size_t count = work == WORK_SMALL ? 251 : this_medium.count;
    trial t =
        trial_new(self->rank, self->size, (reduction){this_medium.dtype, BELAY_SUM, count, round},
                  (placement){.on_gpu = self->on_gpu, .in_place = work == WORK_IN_PLACE});
    trial_post(&t, self->comm, &self->opts);
    belay_status status = belay_wait(t.token, PATIENCE_MS);
    expect(status != BELAY_IN_PROGRESS);
    if (status == BELAY_OK)
        trial_check(&t);
    else
        expect_abort(self->comm);
    trial_free(&t);
    return status;
}

static void record_failure(job_rank *self, belay_status status)
{
    drill_seat *seat = seat_of(self);
    int64_t at_ms = now_ms();
    const belay_failure *failure = expect_failure(self, status, ANY_RANK);
    seat->failure = (drill_failure){.cause = status, .blamed = failure->rank, .at_ms = at_ms};
    snprintf(seat->failure.message, sizeof seat->failure.message, "%s", failure->message);
    seat->has_failed = true;
}

static void run_rounds(job_rank *self, const drill_plan *plan)
{
    belay_status status = BELAY_OK;
    drill_work work;
    for (int round = 0; status == BELAY_OK && begin_round(board_of(self), round, &work); round++) {
        if (plan->round)
            status = plan->round(self, work, round);
        else
            status = work == WORK_BARRIER ? run_barrier(self) : run_allreduce(self, work, round);
        seat_of(self)->rounds_done += status == BELAY_OK;
        if (work == WORK_SMALL || work == WORK_BARRIER)
            sleep_ms(1);
    }
    if (plan->expects_failure) {
        record_failure(self, status);
    } else {
        expect_status(status, BELAY_OK);
        expect_healthy(self);
    }
    if (plan->after_rounds)
        plan->after_rounds(seat_of(self)->rounds_done);
}

void drill_run_rank(job_rank *self)
{
    const drill *d = self->arg;
    if (d->plan.creates_itself) {
        d->plan.run(self);
        return;
    }

    pthread_t reporter;
    expect_status(belay_comm_on_rail(self->comm, record_event, seat_of(self)), BELAY_OK);
    expect(pthread_create(&reporter, NULL, answer_questions, self) == 0);
    job_put(self->job, "started", 1);
    if (d->plan.run)
        d->plan.run(self);
    else
        run_rounds(self, &d->plan);
    job_put(self->job, "idle", 1);
    expect(pthread_join(reporter, NULL) == 0);
}
