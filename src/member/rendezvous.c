#include "member/rendezvous.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "member/attendee.h"
#include "transport/sockets.h"

struct rendezvous {
    abort_scope *scope;
    int rank;
    int size;
    attendee *seat;
    void (*take)(rendezvous *meeting, const void *offers);
    roster *group;
    uint64_t *words;
    loop_task *done;
};

uint64_t rendezvous_take_turn(void)
{
    /* Turns are compared only within this process, so one counter serves every root and rank. The
     * root matches creates by their order: numbers that all had to agree on would stay out of step
     * after one rank had skipped a create. */
    static _Atomic uint64_t turns;
    return atomic_fetch_add(&turns, 1);
}

static void on_result(void *arg, const void *offers)
{
    rendezvous *meeting = arg;
    meeting->take(meeting, offers);
}

rendezvous *rendezvous_open(const rendezvous_plan *plan)
{
    rendezvous *meeting = malloc(sizeof *meeting);
    attendee *seat = meeting ? attendee_open(plan, on_result, meeting) : NULL;
    if (!seat) {
        free(meeting);
        attendee_keep_place();
        return NULL;
    }
    *meeting =
        (rendezvous){.scope = plan->scope, .rank = plan->rank, .size = plan->size, .seat = seat};
    return meeting;
}

/* ---- The roster: first the cards, then who shares a machine with whom ---- */

static void take_machines(rendezvous *meeting, const void *offers)
{
    int *machine = meeting->group->machine;
    memcpy(machine, offers, (size_t)meeting->size * sizeof *machine);
    for (int rank = 0; rank < meeting->size; rank++)
        machine[rank] = machine[rank] >= 0 && machine[rank] < rank ? machine[machine[rank]] : rank;
    loop_call(LOOP_CONTROL, meeting->done);
}

static void bound_card(rank_card *card)
{
    card->host[sizeof card->host - 1] = '\0';
    if (card->nics.count > NICS_MAX)
        card->nics.count = NICS_MAX;
    for (uint32_t i = 0; i < card->nics.count; i++)
        card->nics.nics[i].name[sizeof card->nics.nics[i].name - 1] = '\0';
}

static void take_cards(rendezvous *meeting, const void *offers)
{
    rank_card *cards = meeting->group->cards;
    memcpy(cards, offers, (size_t)meeting->size * sizeof *cards);
    for (int rank = 0; rank < meeting->size; rank++)
        bound_card(&cards[rank]);

    int lowest = 0;
    int reached = 0;
    while (lowest < meeting->rank && !(reached = socket_reaches_beacon(cards[lowest].board.nonce)))
        lowest++;
    if (reached < 0) {
        abort_fail(meeting->scope, BELAY_ERR_SYSTEM, meeting->rank,
                   "rank %d cannot look for the ranks on its machine: %s", meeting->rank,
                   strerror(errno));
        return;
    }
    meeting->take = take_machines;
    attendee_offer(meeting->seat, &lowest, sizeof lowest, false);
}

void rendezvous_gather(rendezvous *meeting, const rank_card *card, roster *group, loop_task *done)
{
    *group = (roster){.rank = meeting->rank,
                      .size = meeting->size,
                      .cards = calloc((size_t)meeting->size, sizeof *group->cards),
                      .machine = calloc((size_t)meeting->size, sizeof *group->machine)};
    if (!group->cards || !group->machine) {
        abort_fail(meeting->scope, BELAY_ERR_SYSTEM, meeting->rank,
                   "rank %d is out of memory for the roster", meeting->rank);
        return;
    }
    meeting->group = group;
    meeting->done = done;
    meeting->take = take_cards;
    attendee_offer(meeting->seat, card, sizeof *card, false);
}

void rendezvous_free_roster(roster *group)
{
    free(group->cards);
    free(group->machine);
    group->cards = NULL;
    group->machine = NULL;
}

/* ---- Later meetings ---- */

static void take_words(rendezvous *meeting, const void *offers)
{
    if (meeting->words)
        memcpy(meeting->words, offers, (size_t)meeting->size * sizeof *meeting->words);
    loop_call(LOOP_CONTROL, meeting->done);
}

void rendezvous_meet(rendezvous *meeting, uint64_t word, uint64_t *words, bool is_last,
                     loop_task *done)
{
    meeting->words = words;
    meeting->done = done;
    meeting->take = take_words;
    attendee_offer(meeting->seat, &word, sizeof word, is_last);
}

void rendezvous_ask_census(rendezvous *meeting)
{
    attendee_ask_census(meeting->seat);
}

bool rendezvous_explain(const rendezvous *meeting, uint64_t *awaited, char *text, size_t capacity)
{
    return attendee_explain(meeting->seat, awaited, text, capacity);
}

void rendezvous_close(rendezvous *meeting, nanos patience, loop_task *done)
{
    attendee_close(meeting->seat, patience, done);
    free(meeting);
}
