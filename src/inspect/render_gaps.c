/* What the timeline lacks. */
#include "inspect/render.h"

static bool has_records(const job_process *process)
{
    return process->reports && process->reports->source != SOURCE_CARD;
}

static bool has_told_of_failure(const job_seat *seat)
{
    return seat_is_heard(seat) && seat->report->is.failed_at;
}

static bool has_failed(const job_comm *comm)
{
    each_seat (seat, comm)
        if (has_told_of_failure(seat))
            return true;
    return false;
}

/* A process that has outlived one failure has a dump, also if it is killed later. */
static void write_process(FILE *out, const job *whole, const job_process *process,
                          bool is_from_dumps)
{
    const job_comm *where = NULL;
    const job_seat *lacking = NULL;
    each_comm (comm, whole) {
        each_seat (seat, comm) {
            if (seat->process != process || (comm->left & rank_bit((int)(seat - comm->seats))))
                continue;
            if (has_records(process)
                    ? is_from_dumps && has_failed(comm) && !has_told_of_failure(seat)
                    : is_from_dumps || !comm->is_history) {
                where = comm;
                lacking = seat;
            }
        }
    }
    if (!lacking)
        return;
    fprintf(out, "%s is missing: %s", job_name_seat(lacking).text,
            is_from_dumps ? "there is no dump of it" : "no reply");
    if (has_records(process))
        fprintf(out, " from the failure of %s", job_name_comm(whole, where).text);
    fputc('\n', out);
}

void render_gaps(FILE *out, const job *whole, bool is_from_dumps)
{
    for (size_t i = 0; i < whole->process_count; i++)
        write_process(out, whole, whole->processes[i], is_from_dumps);
    each_comm (comm, whole) {
        uint64_t strangers = 0;
        each_seat (seat, comm)
            strangers |= seat->process ? 0 : rank_bit(seat->job_rank);
        if (strangers)
            fprintf(out, "nothing is known of %s of %s\n", words_ranks(strangers).text,
                    job_name_comm(whole, comm).text);
    }
}
