/* sim_scale LARGEST: the rounds and messages that it takes to detect and to agree, in groups of 16,
 * 64, ... ranks. Every message takes the same time, which is a round. Exits with 1 unless all of
 * them stay within a multiple of log n. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "sim/agreement/group.h"

#define ROUND (100 * MICROSECOND)
#define SMALLEST 16

typedef struct cost {
    double rounds;
    double mean_messages;
    long most_messages;
    long most_bytes;
    int most_contacts;
} cost;

typedef struct trial {
    const char *name;
    void (*strike)(group *all, int rank); /* on rank 0, the proposer; or NULL */
    bool agrees;
    nanos waits; /* the part of the time that is no rounds */
    /* Times log2 n. */
    double rounds_bound;
    double messages_bound;
} trial;

static void stop(group *all, int rank)
{
    group_pause(all, rank, true);
}

static const trial trials[] = {
    {"detect a death", group_kill, false, 0, 1, 2},
    {"detect a silence", stop, false, PEER_TIMEOUT, 1, 14},
    {"agree", NULL, true, 0, 3, 4},
    {"detect a death and agree", group_kill, true, 0, 4, 14},
    {"detect a silence and agree", stop, true, PEER_TIMEOUT, 6, 32},
};

/* When the rank had its answer, or 0. */
static nanos answered_at(const player *each, const trial *what)
{
    if (what->agrees)
        return each->calls_ended_ok ? each->ended_at : 0;
    return each->blames == 0 ? each->blames_at : 0;
}

static cost sum_up(const group *all, const trial *what, nanos start)
{
    cost sum = {0};
    int first = what->strike != NULL;
    for (int rank = first; rank < all->plan.size; rank++) {
        const player *each = &all->players[rank];
        if (!answered_at(each, what) || all->auditor.objection[0]) {
            printf("%s: rank %d has no answer. %s\n", what->name, rank, all->auditor.objection);
            exit(1);
        }
        long messages = each->notes_sent + each->messages_sent;
        double rounds = (double)(answered_at(each, what) - start - what->waits) / ROUND;
        sum.rounds = MAX(sum.rounds, rounds);
        sum.mean_messages += (double)messages / (all->plan.size - first);
        sum.most_messages = MAX(sum.most_messages, messages);
        sum.most_bytes = MAX(sum.most_bytes, each->bytes_sent);
        sum.most_contacts = MAX(sum.most_contacts, each->detector.gossip.contact_count);
    }
    return sum;
}

static cost measure(const trial *what, int size)
{
    agenda time;
    agenda_init(&time, 0);
    group *all = group_new(
        &time,
        &(group_plan){.size = size,
                      .mesh = {.latency = ROUND, .redial = PEER_TIMEOUT / 4, .pledge_percent = 100},
                      .call_count = 1,
                      .topics = {TOPIC_AGREE},
                      .call_timeout = 10 * PEER_TIMEOUT,
                      .lingers = true});
    nanos start = time.now;
    if (what->agrees)
        group_start(all);
    if (what->strike)
        what->strike(all, 0);
    while (time.now < start + what->waits + 150 * ROUND)
        agenda_run_next(&time);

    cost sum = sum_up(all, what, start);
    group_free(all);
    agenda_free(&time);
    return sum;
}

int main(int argc, char **argv)
{
    long largest = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (largest < SMALLEST || largest > SIM_RANKS_MAX) {
        fprintf(stderr, "Usage: %s LARGEST, from %d to %d\n", argv[0], SMALLEST, SIM_RANKS_MAX);
        return 2;
    }
    mallopt(M_MMAP_THRESHOLD, SIM_MMAP_THRESHOLD);

    bool is_logarithmic = true;
    printf("%-26s %6s %7s %14s %6s %13s %9s\n", "", "ranks", "rounds", "messages: mean", "most",
           "bytes, most", "contacts");
    for (const trial *what = trials; what < trials + count_of(trials); what++) {
        for (int size = SMALLEST; size <= largest; size *= 4) {
            cost sum = measure(what, size);
            int log2 = __builtin_ctz((unsigned)size);
            bool is_within = sum.rounds <= what->rounds_bound * log2 &&
                             (double)sum.most_messages <= what->messages_bound * log2;
            is_logarithmic &= is_within;
            printf("%-26s %6d %7.0f %14.1f %6ld %13ld %9d%s\n", what->name, size, sum.rounds,
                   sum.mean_messages, sum.most_messages, sum.most_bytes, sum.most_contacts,
                   is_within ? "" : "   too many");
        }
    }
    return !is_logarithmic;
}
