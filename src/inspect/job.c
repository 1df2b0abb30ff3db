#include "inspect/job.h"

#include "inspect/clocks.h"
#include "util/array.h"

/* ---- Processes and communicators ---- */

static int compare_reports(const void *first, const void *second)
{
    const report *a = first;
    const report *b = second;
    if (a->process.id != b->process.id)
        return a->process.id < b->process.id ? -1 : 1;
    if ((a->source == SOURCE_CARD) != (b->source == SOURCE_CARD))
        return a->source == SOURCE_CARD ? 1 : -1;
    return (a->process.written_at < b->process.written_at) -
           (a->process.written_at > b->process.written_at);
}

static job_process *add_process(job *self, const char *host, int pid, int launch_rank)
{
    job_process *added = malloc(sizeof *added);
    if (added &&
        array_append_bytes(&self->processes, &self->process_count, &added, sizeof(job_process *))) {
        *added = (job_process){.host = host, .pid = pid, .launch_rank = launch_rank, .rank = -1};
        return added;
    }
    free(added);
    return NULL;
}

static bool is_same_seat(const job_seat *seat, const job_process *process, const comm_record *is)
{
    return seat->process == process && seat->report->is.created_at == is->created_at;
}

static job_comm *find_comm(job *self, const job_process *process, const comm_record *is)
{
    each_comm (comm, self) {
        const job_seat *seat = &comm->seats[is->rank];
        if (comm->is->size == is->size &&
            (seat->report ? is_same_seat(seat, process, is) : comm_records_match(comm->is, is)))
            return comm;
    }
    job_comm fresh = {.is = is, .born = INT64_MAX};
    return array_append(self->comms, self->comm_count, &fresh) ? &self->comms[self->comm_count - 1]
                                                               : NULL;
}

static bool seat_reporter(job *self, job_process *process, const report *from,
                          const comm_report *told)
{
    job_comm *comm = find_comm(self, process, &told->is);
    if (!comm)
        return false;
    if (comm->seats[told->is.rank].report)
        return true;

    each_seat (seat, comm)
        process->has_many_ranks |= seat->process == process;
    presence known = from->is_stopped ? PRESENCE_STOPPED : PRESENCE_UNKNOWN;
    comm->seats[told->is.rank] =
        (job_seat){process, told, .presence = from->source == SOURCE_CARD ? known : PRESENCE_HEARD};
    if (!comm->is->id)
        comm->is = &told->is;
    comm->is_ready |= told->is.ready_at != 0;
    comm->born = nanos_min(comm->born, told->is.created_at + clock_wall_offset(&from->process));
    process->called_at = nanos_max(process->called_at, told->is.called_at);
    return true;
}

static bool seat_reporters(job *self, const report_pile *pile)
{
    job_process *process = NULL;
    for (size_t i = 0; i < pile->count; i++) {
        const report *from = &pile->reports[i];
        if (!process || process->reports->process.id != from->process.id) {
            process = add_process(self, from->comm_count ? from->comms->is.host : "?",
                                  from->process.pid, from->process.launch_rank);
            if (!process)
                return false;
            process->reports = from;
        }
        process->report_count++;
        for (size_t k = 0; k < from->event_count; k++)
            if (from->events[k].kind == EVENT_DESTROYED)
                process->called_at = nanos_max(process->called_at, from->events[k].at);
        bool is_outdated = from->source == SOURCE_CARD && process->reports->source != SOURCE_CARD;
        for (size_t k = 0; k < from->comm_count && !is_outdated; k++)
            if (!seat_reporter(self, process, from, &from->comms[k]))
                return false;
    }
    return true;
}

/* ---- Those who have not told of themselves ---- */

static job_process *find_member(job *self, const member_record *member)
{
    for (size_t i = 0; i < self->process_count; i++)
        if (self->processes[i]->pid == member->pid &&
            strcmp(self->processes[i]->host, member->host) == 0)
            return self->processes[i];
    int launch_rank = member->launch_number <= RANKS_MAX ? member->launch_number - 1 : -1;
    return add_process(self, member->host, member->pid, launch_rank);
}

static presence presence_at(const report_pile *pile, const board_address *door)
{
    if (doors_contain(pile->closed_doors, pile->closed_count, door))
        return PRESENCE_GONE;
    return doors_contain(pile->mute_doors, pile->mute_count, door) ? PRESENCE_MUTE
                                                                   : PRESENCE_UNKNOWN;
}

static bool seat_the_rest(job *self, job_comm *comm, const report_pile *pile)
{
    const member_record *members = NULL;
    each_seat (seat, comm) {
        if (seat->report && seat->report->member_count == (size_t)comm->is->size)
            members = seat->report->members;
        comm->left |= seat->report ? seat->report->is.left : 0;
    }
    each_seat (seat, comm) {
        int rank = (int)(seat - comm->seats);
        if (!seat->process && members && !(seat->process = find_member(self, &members[rank])))
            return false;
        if (seat->presence == PRESENCE_UNKNOWN && seat->process)
            seat->presence =
                presence_at(pile, seat->report ? &seat->report->is.door : &members[rank].door);
        /* An answer covers all the communicators of a process: it has just destroyed this one. */
        bool has_answered = seat_is_silent(seat) && seat->process && seat->process->reports &&
                            seat->process->reports->source == SOURCE_ANSWER;
        if (!seat_is_heard(seat) && (has_answered || (comm->left & rank_bit(rank))))
            seat->presence = PRESENCE_LEFT;
    }
    return true;
}

/* A rank that the others have left behind may still hold what they have destroyed. */
static bool has_got_over(const report *from, uint64_t comm_id)
{
    for (size_t i = 0; i < from->event_count; i++)
        if (from->events[i].kind == EVENT_FAILURE && from->events[i].comm_id == comm_id &&
            report_has_moved_on(from, from->events[i].at))
            return true;
    return false;
}

static bool is_history(const job *self, const job_comm *comm)
{
    each_seat (seat, comm)
        if (seat_is_heard(seat) && seat->report->is.failed_at &&
            report_has_moved_on(seat->process->reports, seat->report->is.failed_at))
            return true;
    for (size_t i = 0; i < self->process_count && comm->is->id; i++)
        if (self->processes[i]->reports && has_got_over(self->processes[i]->reports, comm->is->id))
            return true;
    return false;
}

/* ---- Numbers ---- */

static int weight_of(const job_comm *comm)
{
    return comm->is->size + (comm->is_ready + 2 * !comm->is_history) * RANKS_MAX;
}

static bool is_in(const job_comm *comm, const job_process *process)
{
    each_seat (seat, comm)
        if (seat->process == process)
            return true;
    return false;
}

static bool needs_launchers_numbers(const job *self)
{
    bool has_outsider = false;
    each_comm (comm, self) {
        each_seat (seat, comm) {
            if (!seat->process || comm->is_history || !comm->is_ready)
                continue;
            if (seat->process->launch_rank < 0)
                return false;
            has_outsider |= !is_in(self->widest, seat->process);
        }
    }
    return has_outsider;
}

static void number_processes(job *self)
{
    each_comm (comm, self) {
        if (!self->widest || weight_of(comm) > weight_of(self->widest))
            self->widest = comm;
        each_seat (seat, comm) {
            if (!seat->process)
                continue;
            seat->process->is_current |= !comm->is_history;
            if (weight_of(comm) > seat->process->rank_among) {
                seat->process->rank = (int)(seat - comm->seats);
                seat->process->rank_among = weight_of(comm);
            }
        }
    }
    if (!needs_launchers_numbers(self))
        return;
    for (size_t i = 0; i < self->process_count; i++) {
        job_process *process = self->processes[i];
        if (process->launch_rank >= 0)
            process->rank = process->launch_rank;
    }
}

/* Who is missing from a further create of all ranks is plain, if the others keep their numbers. */
static void guess_absentees(const job *self, job_comm *comm)
{
    const job_comm *widest = self->widest;
    if (comm->is->size != widest->is->size)
        return;
    for (int rank = 0; rank < comm->is->size; rank++)
        if (comm->seats[rank].process && comm->seats[rank].process != widest->seats[rank].process)
            return;
    for (int rank = 0; rank < comm->is->size; rank++)
        comm->seats[rank].process = widest->seats[rank].process;
}

static int compare_comms(const void *first, const void *second)
{
    const job_comm *a = first;
    const job_comm *b = second;
    return (a->born > b->born) - (a->born < b->born);
}

static int compare_processes(const void *first, const void *second)
{
    const job_process *a = *(job_process *const *)first;
    const job_process *b = *(job_process *const *)second;
    return a->rank != b->rank ? a->rank - b->rank : (a->pid > b->pid) - (a->pid < b->pid);
}

bool job_assemble(report_pile *pile, job *made)
{
    *made = (job){0};
    if (pile->count)
        qsort(pile->reports, pile->count, sizeof *pile->reports, compare_reports);
    if (!seat_reporters(made, pile))
        return false;
    if (!made->comm_count)
        return true;

    qsort(made->comms, made->comm_count, sizeof *made->comms, compare_comms);
    each_comm (comm, made) {
        if (!seat_the_rest(made, comm, pile))
            return false;
        comm->is_history = is_history(made, comm);
    }
    number_processes(made);
    each_comm (comm, made) {
        guess_absentees(made, comm);
        each_seat (seat, comm)
            seat->job_rank = seat->process && !seat->process->has_many_ranks
                                 ? seat->process->rank
                                 : (int)(seat - comm->seats);
    }
    qsort(made->processes, made->process_count, sizeof(job_process *), compare_processes);
    clocks_align(made);
    return true;
}

void job_free(job *self)
{
    for (size_t i = 0; i < self->process_count; i++)
        free(self->processes[i]);
    free(self->processes);
    free(self->comms);
    *self = (job){0};
}

/* ---- Names ---- */

uint64_t job_ranks_of(const job_comm *comm, uint64_t ranks)
{
    uint64_t in_job = 0;
    for (int rank = 0; rank < comm->is->size; rank++)
        if (ranks & rank_bit(rank))
            in_job |= rank_bit(comm->seats[rank].job_rank);
    return in_job;
}

phrase job_name_seat(const job_seat *seat)
{
    phrase out;
    if (seat->process)
        snprintf(out.text, sizeof out.text, "rank %d (%s, pid %d)", seat->job_rank,
                 seat->process->host, seat->process->pid);
    else
        snprintf(out.text, sizeof out.text, "rank %d", seat->job_rank);
    return out;
}

phrase job_comm_id(const job_comm *comm)
{
    phrase out;
    snprintf(out.text, sizeof out.text, "%08x",
             (uint32_t)(comm->is->id ? comm->is->id : comm->is->meeting_id));
    return out;
}

phrase job_name_comm(const job *self, const job_comm *comm)
{
    phrase out = {"the communicator"};
    if (comm->is->name[0])
        snprintf(out.text, sizeof out.text, "\"%s\"", comm->is->name);
    else if (self->comm_count > 1)
        snprintf(out.text, sizeof out.text, "communicator %s", job_comm_id(comm).text);
    return out;
}

comm_summary job_sum_up(const job_comm *comm)
{
    comm_summary sum = {.state = comm->is_ready ? "ready" : "creating"};
    each_seat (seat, comm) {
        if (!seat->report)
            continue;
        if (seat->report->is.failed_at)
            sum.state = "failed";
        if (!seat_is_heard(seat))
            continue;
        const comm_record *is = &seat->report->is;
        sum.posted = is->posted > sum.posted ? is->posted : sum.posted;
        sum.finished = is->finished < sum.finished || !sum.is_heard ? is->finished : sum.finished;
        sum.is_heard = true;
    }
    sum.state = comm->is_history ? "replaced" : sum.state;
    return sum;
}
