/* Status for a person: the verdict first, and never more than a screen of any one thing. */
#include <inttypes.h>
#include <string.h>

#include "inspect/render.h"

#define LINES_MAX 12

static void write_more(FILE *out, size_t count)
{
    if (count > LINES_MAX)
        fprintf(out, "  and %zu more; --json has them all\n", count - LINES_MAX);
}

static void write_wait(FILE *out, const job *whole, const wait_group *group)
{
    bool is_one = !(group->waiting & (group->waiting - 1));
    fprintf(out, "  %s %s in %s on %s", words_ranks(group->waiting).text, is_one ? "waits" : "wait",
            label_name(group->label).text, job_name_comm(whole, group->comm).text);
    if (group->awaited)
        fprintf(out, " for %s", words_ranks(group->awaited).text);
    fprintf(out, " (%s)\n", words_age(group->age).text);
}

static void write_path(FILE *out, const job *whole, const verdict *found)
{
    if (found->path_length < 2)
        return;
    fputs("\nPath to the cause\n", out);
    const job_wait *wait = found->path;
    for (size_t i = 0; wait && i < found->path_length && i < LINES_MAX;
         i++, wait = wait->leads_to) {
        uint64_t awaited = wait->leads_to ? rank_bit(wait->leads_to->seat->job_rank)
                                          : job_ranks_of(wait->comm, wait->awaited);
        write_wait(out, whole,
                   &(wait_group){.comm = wait->comm,
                                 .label = &wait->is->label,
                                 .waiting = rank_bit(wait->seat->job_rank),
                                 .awaited = awaited,
                                 .age = wait->is->age});
    }
    write_more(out, found->path_length);
}

static void write_waits(FILE *out, const job *whole, const verdict *found)
{
    if (!found->group_count || found->kind == CAUSE_NONE || found->kind == CAUSE_RAIL)
        return;
    fputs("\nWaiting\n", out);
    for (size_t i = 0; i < found->group_count && i < LINES_MAX; i++)
        write_wait(out, whole, &found->groups[i]);
    write_more(out, found->group_count);
}

static void write_absent(FILE *out, const job *whole, const verdict *found)
{
    if (found->silent)
        fprintf(out, "\nDid not reply: %s\n", words_ranks(found->silent).text);
    uint64_t shown = 0;
    each_comm (comm, whole) {
        each_seat (seat, comm) {
            if (comm->is_history || !seat_is_silent(seat) || (shown & rank_bit(seat->job_rank)))
                continue;
            shown |= rank_bit(seat->job_rank);
            const char *sign = seat->presence == PRESENCE_GONE ? ": gone" : "";
            if (__builtin_popcountll(shown) <= LINES_MAX)
                fprintf(out, "  %s%s\n", job_name_seat(seat).text,
                        seat->presence == PRESENCE_STOPPED ? ": stopped" : sign);
        }
    }
    write_more(out, (size_t)__builtin_popcountll(shown));
    if (found->unasked)
        fprintf(out, "\nCannot be asked from here: %s\n", words_ranks(found->unasked).text);
    if (found->left)
        fprintf(out, "\nHave left: %s\n", words_ranks(found->left).text);
}

static void write_rails(FILE *out, const verdict *found)
{
    size_t up = 0;
    size_t remarkable = 0;
    for (size_t i = 0; i < found->rail_count; i++)
        up += strcmp(rail_group_state(&found->rails[i]), "up") == 0;
    if (found->rail_count)
        fprintf(out, "\nRails: %zu of %zu up\n", up, found->rail_count);

    bool shows_all = found->rail_count <= LINES_MAX;
    for (size_t i = 0; i < found->rail_count; i++) {
        const rail_group *rail = &found->rails[i];
        if ((!shows_all && !rail->lost_to && !rail->failovers) || ++remarkable > LINES_MAX)
            continue;
        fprintf(out, "  %s %s (%s): ", rail->host, rail->is->name, rail->is->transport);
        if (rail->lost_to)
            fprintf(out, "DOWN to %s", words_ranks(rail->lost_to).text);
        else
            fputs(rail->up_to ? "up" : rail->never_up_to ? "never came up" : "not used yet", out);
        fprintf(out, ", %s sent, %" PRIu64 " failover%s\n", words_bytes(rail->bytes_sent).text,
                rail->failovers, rail->failovers == 1 ? "" : "s");
    }
    write_more(out, remarkable);
}

static void write_lateness(FILE *out, const lateness *late)
{
    if (late->rank < 0)
        return;
    fprintf(out, "\nMost often last to arrive: %s, in %u of %u collectives, by %s on average\n",
            job_name_seat(late->seat).text, late->last[late->rank], late->collectives,
            words_age(lateness_mean(late)).text);
}

static void write_comms(FILE *out, const job *whole)
{
    fputs("\nCommunicators\n", out);
    each_comm (comm, whole) {
        if (comm - whole->comms == LINES_MAX)
            break;
        comm_summary sum = job_sum_up(comm);
        fprintf(out, "  %s ", job_comm_id(comm).text);
        if (comm->is->name[0])
            fprintf(out, "\"%s\" ", comm->is->name);
        fprintf(out, "of %s: %s", words_ranks(job_ranks_of(comm, UINT64_MAX)).text, sum.state);
        if (comm->is_ready && sum.is_heard)
            fprintf(out, ", %" PRIu64 " collectives finished", sum.finished);
        fputc('\n', out);
    }
    write_more(out, whole->comm_count);
}

void render_text(FILE *out, const job *whole, const verdict *found)
{
    fprintf(out, "%s\n", found->message);
    write_path(out, whole, found);
    write_waits(out, whole, found);
    write_absent(out, whole, found);
    write_rails(out, found);
    write_lateness(out, &found->late);
    write_comms(out, whole);
}
