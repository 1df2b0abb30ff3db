/* Status for a program. Fields are added, and never changed: see docs/operating.md. */
#include <inttypes.h>

#include "inspect/render.h"

static const char *boolean(bool value)
{
    return value ? "true" : "false";
}

/* Each of these writes a comma, and then one field. */
static void write_text(FILE *out, const char *name, const char *text)
{
    fprintf(out, ",\"%s\":", name);
    if (text)
        words_quote(out, text);
    else
        fputs("null", out);
}

static void write_count(FILE *out, const char *name, uint64_t count)
{
    fprintf(out, ",\"%s\":%" PRIu64, name, count);
}

static void write_known(FILE *out, const char *name, bool is_known, uint64_t count)
{
    if (is_known)
        write_count(out, name, count);
    else
        write_text(out, name, NULL);
}

static void write_seconds(FILE *out, const char *name, nanos duration)
{
    fprintf(out, ",\"%s\":%s", name, words_decimal(duration, SECOND).text);
}

static void write_ranks(FILE *out, const char *name, uint64_t ranks)
{
    fprintf(out, ",\"%s\":[", name);
    for (; ranks; ranks &= ranks - 1)
        fprintf(out, "%d%s", __builtin_ctzll(ranks), ranks & (ranks - 1) ? "," : "");
    fputc(']', out);
}

static void write_process(FILE *out, const job_seat *seat)
{
    const job_process *process = seat ? seat->process : NULL;
    write_text(out, "host", process ? process->host : NULL);
    write_known(out, "pid", process, process ? (uint32_t)process->pid : 0);
}

static void write_operation(FILE *out, const job_comm *comm, const op_label *label)
{
    write_text(out, "comm", comm ? comm->is->name : NULL);
    write_text(out, "comm_id", comm ? job_comm_id(comm).text : NULL);
    write_text(out, "operation", label ? label_kind_name(label) : NULL);
    write_known(out, "number", label && label->kind != LABEL_CREATE && !label_is_one_sided(label),
                label ? label->number : 0);
}

static void write_cause(FILE *out, const verdict *found)
{
    const job_seat *seat = found->seat;
    if (found->kind == CAUSE_NONE) {
        write_text(out, "cause", NULL);
        return;
    }
    fprintf(out, ",\"cause\":{\"rank\":%d", seat ? seat->job_rank : -1);
    write_text(out, "kind", verdict_kind_name(found));
    write_text(out, "message", found->message);
    write_process(out, seat);
    write_operation(out, found->comm, found->label);
    fprintf(out, ",\"comm_rank\":%d", seat && found->comm ? (int)(seat - found->comm->seats) : -1);
    if (seat && seat_is_heard(seat))
        write_seconds(out, "last_call_seconds", seat_idle_time(seat));
    else
        write_text(out, "last_call_seconds", NULL);

    fputs(",\"path\":[", out);
    const job_wait *wait = found->path;
    for (size_t i = 0; i < found->path_length; i++, wait = wait->leads_to) {
        fprintf(out, "%s{\"rank\":%d", i ? "," : "", wait->seat->job_rank);
        write_operation(out, wait->comm, &wait->is->label);
        fputc('}', out);
    }
    fputs("]}", out);
}

static void write_waits(FILE *out, const verdict *found)
{
    fputs(",\"waiting\":[", out);
    for (size_t i = 0; i < found->group_count; i++) {
        const wait_group *group = &found->groups[i];
        fprintf(out, "%s{\"stuck\":%s", i ? "," : "", boolean(group->is_stuck));
        write_ranks(out, "ranks", group->waiting);
        write_ranks(out, "for", group->awaited);
        write_operation(out, group->comm, group->label);
        write_seconds(out, "seconds", group->age);
        fputc('}', out);
    }
    fputc(']', out);
}

static void write_rails(FILE *out, const verdict *found)
{
    fputs(",\"rails\":[", out);
    for (size_t i = 0; i < found->rail_count; i++) {
        const rail_group *rail = &found->rails[i];
        fprintf(out, "%s{\"state\":\"%s\"", i ? "," : "", rail_group_state(rail));
        write_text(out, "host", rail->host);
        write_text(out, "name", rail->is->name);
        write_text(out, "transport", rail->is->transport);
        write_ranks(out, "ranks", rail->ranks);
        write_ranks(out, "down_to", rail->lost_to);
        write_count(out, "failovers", rail->failovers);
        write_count(out, "bytes_sent", rail->bytes_sent);
        write_count(out, "bytes_received", rail->bytes_received);
        fputc('}', out);
    }
    fputc(']', out);
}

static void write_lateness(FILE *out, const lateness *late)
{
    if (late->rank < 0) {
        write_text(out, "last_to_arrive", NULL);
        return;
    }
    fprintf(out, ",\"last_to_arrive\":{\"rank\":%d", late->rank);
    write_process(out, late->seat);
    write_count(out, "times", late->last[late->rank]);
    write_count(out, "collectives", late->collectives);
    write_seconds(out, "mean_seconds", lateness_mean(late));
    fputc('}', out);
}

static void write_comms(FILE *out, const job *whole)
{
    fputs(",\"communicators\":[", out);
    each_comm (comm, whole) {
        comm_summary sum = job_sum_up(comm);
        fprintf(out, "%s{\"id\":\"%s\"", comm == whole->comms ? "" : ",", job_comm_id(comm).text);
        write_text(out, "name", comm->is->name);
        write_text(out, "state", sum.state);
        write_count(out, "posted", sum.posted);
        write_count(out, "finished", sum.finished);
        fputs(",\"ranks\":[", out);
        each_seat (seat, comm)
            fprintf(out, "%s%d", seat == comm->seats ? "" : ",", seat->job_rank);
        fputs("]}", out);
    }
    fputc(']', out);
}

void render_json(FILE *out, const job *whole, const verdict *found)
{
    fprintf(out, "{\"healthy\":%s", boolean(found->kind == CAUSE_NONE));
    write_text(out, "state", verdict_state_name(found));
    write_text(out, "verdict", found->message);
    write_cause(out, found);
    write_count(out, "size", (uint64_t)__builtin_popcountll(found->ranks));
    write_ranks(out, "no_reply", found->silent);
    write_ranks(out, "not_asked", found->unasked);
    write_ranks(out, "left", found->left);
    write_waits(out, found);
    write_rails(out, found);
    write_lateness(out, &found->late);
    write_comms(out, whole);
    fputs("}\n", out);
}
