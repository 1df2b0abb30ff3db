#include "inspect/clocks.h"

#include <stdlib.h>

/* The newest are taken, since clocks drift. */
#define SAMPLES_MAX 127
/* With report_read's bounds, this keeps the sum of an offset and a time in range. */
#define OFFSET_MIN (-((nanos)1 << 59))
#define OFFSET_MAX ((nanos)1 << 62)

static bool is_finished_collective(const op_record *op)
{
    return label_is_collective(&op->label) && !op->label.is_captured && op->ended_at &&
           op->status == BELAY_OK;
}

/* Finds collectives from the newest down. *left starts at the report's op_count. */
static const op_record *find_collective(const comm_report *told, uint64_t number, size_t *left)
{
    for (; *left; --*left) {
        const op_record *op = &told->ops[*left - 1];
        if (is_finished_collective(op) && op->label.number <= number)
            return op->label.number == number ? op : NULL;
    }
    return NULL;
}

/* ---- Offsets ---- */

static bool needs_every_rank(const op_label *label)
{
    return label->kind == OP_BARRIER ||
           (label->count && (label->kind == OP_ALLREDUCE || label->kind == OP_ALLGATHER ||
                             label->kind == OP_REDUCE_SCATTER || label->kind == OP_ALLTOALL));
}

static int compare_times(const void *a, const void *b)
{
    return (*(const nanos *)a > *(const nanos *)b) - (*(const nanos *)a < *(const nanos *)b);
}

/* What must be added to b's times to give a's. False if the two have nothing in common. */
static bool estimate_shift(const comm_report *a, const comm_report *b, nanos *shift)
{
    nanos samples[SAMPLES_MAX];
    size_t count = 0;
    nanos least = INT64_MIN;
    nanos most = INT64_MAX;
    size_t left = b->op_count;
    for (size_t i = a->op_count; i-- > 0 && count < SAMPLES_MAX;) {
        const op_record *ours = &a->ops[i];
        if (!is_finished_collective(ours) || !needs_every_rank(&ours->label))
            continue;
        const op_record *theirs = find_collective(b, ours->label.number, &left);
        if (!theirs)
            continue;
        samples[count++] = ours->ended_at - theirs->ended_at;
        least = nanos_max(least, ours->posted_at - theirs->ended_at);
        most = nanos_min(most, ours->ended_at - theirs->posted_at);
    }
    if (!count)
        return false;
    qsort(samples, count, sizeof *samples, compare_times);
    *shift = samples[count / 2];
    if (least <= most)
        *shift = nanos_min(nanos_max(*shift, least), most);
    return true;
}

static void set_clock(job *whole, const job_process *one, nanos offset)
{
    for (size_t i = 0; i < whole->process_count; i++) {
        job_process *process = whole->processes[i];
        if (process->reports &&
            process->reports->process.clock_id == one->reports->process.clock_id) {
            process->clock_offset = nanos_min(nanos_max(offset, OFFSET_MIN), OFFSET_MAX);
            process->is_aligned = true;
        }
    }
}

static bool align_by(job *whole, const job_comm *comm)
{
    bool has_aligned = false;
    each_seat (known, comm) {
        if (!seat_is_heard(known) || !known->process->is_aligned)
            continue;
        each_seat (seat, comm) {
            nanos shift;
            if (!seat_is_heard(seat) || seat->process->is_aligned ||
                !estimate_shift(known->report, seat->report, &shift))
                continue;
            set_clock(whole, seat->process, known->process->clock_offset + shift);
            has_aligned = true;
        }
    }
    return has_aligned;
}

void clocks_align(job *whole)
{
    for (size_t i = 0; i < whole->process_count; i++) {
        const job_process *first = whole->processes[i];
        if (!first->reports || first->is_aligned)
            continue;
        set_clock(whole, first, clock_wall_offset(&first->reports->process));
        for (bool has_news = true; has_news;) {
            has_news = false;
            each_comm (comm, whole)
                has_news |= align_by(whole, comm);
        }
    }
}

/* ---- Who is last ---- */

/* A stream arrives when its kernel starts. One that was never seen running has not waited. */
static nanos arrival_of(const op_record *op)
{
    if (!op->label.on_stream)
        return op->posted_at;
    return op->started_at ? op->started_at : op->ended_at;
}

static void count_last(lateness *found, const job_comm *comm, uint64_t number, size_t *left,
                       const job_seat **seats)
{
    const job_seat *last = comm->seats;
    nanos latest = OFFSET_MIN;
    nanos next_latest = OFFSET_MIN;
    each_seat (seat, comm) {
        const op_record *op = find_collective(seat->report, number, &left[seat - comm->seats]);
        if (!op)
            return;
        nanos arrival = arrival_of(op) + seat->process->clock_offset;
        next_latest = nanos_max(next_latest, nanos_min(arrival, latest));
        last = arrival > latest ? seat : last;
        latest = nanos_max(latest, arrival);
    }
    found->collectives++;
    found->last[last->job_rank]++;
    found->seconds[last->job_rank] += (double)(latest - next_latest) / 1e9;
    seats[last->job_rank] = last;
}

lateness lateness_measure(const job *whole)
{
    lateness found = {.rank = -1};
    const job_seat *seats[RANKS_MAX] = {0};
    each_comm (comm, whole) {
        size_t left[RANKS_MAX] = {0};
        bool is_known = comm->is->size > 1 && !comm->is_history;
        each_seat (seat, comm) {
            is_known = is_known && seat_is_heard(seat);
            left[seat - comm->seats] = is_known ? seat->report->op_count : 0;
        }
        for (size_t i = is_known ? left[0] : 0; i-- > 0;)
            if (is_finished_collective(&comm->seats->report->ops[i]))
                count_last(&found, comm, comm->seats->report->ops[i].label.number, left, seats);
    }
    for (int rank = 0; rank < RANKS_MAX; rank++) {
        if (found.last[rank] > (found.rank < 0 ? 0 : found.last[found.rank])) {
            found.rank = rank;
            found.seat = seats[rank];
        }
    }
    return found;
}

nanos lateness_mean(const lateness *late)
{
    return (nanos)(late->seconds[late->rank] / late->last[late->rank] * 1e9);
}
