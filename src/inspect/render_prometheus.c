/* Status in Prometheus's text format. All are gauges: a sum falls when a communicator goes. */
#include <inttypes.h>

#include "inspect/render.h"

static void declare(FILE *out, const char *name, const char *help)
{
    fprintf(out, "# HELP belay_%s %s\n# TYPE belay_%s gauge\n", name, help, name);
}

static void write_label(FILE *out, const char *before, const char *value)
{
    fputs(before, out);
    words_quote(out, value);
}

static void write_job(FILE *out, const verdict *found)
{
    declare(out, "healthy", "1 if nothing is stuck, silent, down or failed.");
    fprintf(out, "belay_healthy %d\n", found->kind == CAUSE_NONE);
    declare(out, "state", "The job's state, and the kind of its cause.");
    fprintf(out, "belay_state{state=\"%s\",cause=\"%s\"} 1\n", verdict_state_name(found),
            verdict_kind_name(found));
    declare(out, "cause_rank", "The rank to blame, or -1.");
    fprintf(out, "belay_cause_rank %d\n", found->seat ? found->seat->job_rank : -1);
    declare(out, "ranks", "The ranks in the job.");
    fprintf(out, "belay_ranks %d\n", __builtin_popcountll(found->ranks));
}

static nanos longest_wait(const verdict *found, int rank)
{
    nanos longest = 0;
    for (size_t i = 0; i < found->waits.count; i++)
        if (found->waits.waits[i].seat->job_rank == rank)
            longest = nanos_max(longest, found->waits.waits[i].is->age);
    return longest;
}

static void write_ranks(FILE *out, const verdict *found)
{
    uint64_t asked = found->ranks & ~found->left & ~found->unasked;
    declare(out, "rank_up", "1 if the rank has replied.");
    for (uint64_t rest = asked; rest; rest &= rest - 1)
        fprintf(out, "belay_rank_up{rank=\"%d\"} %d\n", __builtin_ctzll(rest),
                !(found->silent & rank_bit(__builtin_ctzll(rest))));
    declare(out, "rank_wait_seconds", "The age of the rank's oldest wait.");
    for (uint64_t rest = asked & ~found->silent; rest; rest &= rest - 1)
        fprintf(out, "belay_rank_wait_seconds{rank=\"%d\"} %s\n", __builtin_ctzll(rest),
                words_decimal(longest_wait(found, __builtin_ctzll(rest)), SECOND).text);
    declare(out, "rank_last_ratio", "The share of recent collectives to which the rank came last.");
    for (uint64_t rest = found->late.collectives ? asked : 0; rest; rest &= rest - 1)
        fprintf(out, "belay_rank_last_ratio{rank=\"%d\"} %s\n", __builtin_ctzll(rest),
                words_decimal(found->late.last[__builtin_ctzll(rest)] * (int64_t)1000 /
                                  found->late.collectives,
                              1000)
                    .text);
}

static void write_comms(FILE *out, const job *whole)
{
    declare(out, "collectives_finished", "Collectives that have ended OK at every rank.");
    each_comm (comm, whole) {
        comm_summary sum = job_sum_up(comm);
        if (comm->is_history || !comm->is_ready || !sum.is_heard)
            continue;
        write_label(out, "belay_collectives_finished{comm=", comm->is->name);
        fprintf(out, ",id=\"%s\"} %" PRIu64 "\n", job_comm_id(comm).text, sum.finished);
    }
}

static void write_rails(FILE *out, const verdict *found)
{
    static const char *const metrics[][2] = {
        {"rail_up", "1 if the rail is in use and has lost no peer."},
        {"rail_lost_peers", "The peers to which the rail has worked, and is down."},
        {"rail_failovers", "How often the rail was lost, over all ranks and peers."},
        {"rail_sent_bytes", "Payload that has left by the rail."},
        {"rail_received_bytes", "Payload that has come by the rail."}};
    for (size_t metric = 0; metric < sizeof metrics / sizeof *metrics; metric++) {
        declare(out, metrics[metric][0], metrics[metric][1]);
        for (size_t i = 0; i < found->rail_count; i++) {
            const rail_group *rail = &found->rails[i];
            uint64_t values[] = {rail->up_to && !rail->lost_to,
                                 (uint64_t)__builtin_popcountll(rail->lost_to), rail->failovers,
                                 rail->bytes_sent, rail->bytes_received};
            fprintf(out, "belay_%s", metrics[metric][0]);
            write_label(out, "{host=", rail->host);
            write_label(out, ",rail=", rail->is->name);
            write_label(out, ",transport=", rail->is->transport);
            fprintf(out, "} %" PRIu64 "\n", values[metric]);
        }
    }
}

void render_prometheus(FILE *out, const job *whole, const verdict *found)
{
    write_job(out, found);
    write_ranks(out, found);
    write_comms(out, whole);
    write_rails(out, found);
}
