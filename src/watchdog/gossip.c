#include "watchdog/gossip.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static int ring_step(const gossip *gossip, int rank, int places)
{
    int size = gossip->roster->size;
    return (rank + places + size) % size;
}

bool gossip_init(gossip *gossip, const roster *roster, const detector_port *port, nanos now)
{
    *gossip = (struct gossip){
        .roster = roster,
        .port = *port,
        .peer_timeout = roster->cards[roster->rank].peer_timeout,
        .rumours = calloc((size_t)roster->size, sizeof(rumour)),
        .contacts = calloc((size_t)roster->size, sizeof(contact)),
    };
    if (!gossip->rumours || !gossip->contacts) {
        gossip_free(gossip);
        return false;
    }

    for (int places = 1; places < roster->size; places *= 2) {
        gossip_contact(gossip, ring_step(gossip, roster->rank, places), now)->is_founding = true;
        gossip_contact(gossip, ring_step(gossip, roster->rank, -places), now)->is_founding = true;
    }
    return true;
}

void gossip_free(gossip *gossip)
{
    for (int rank = 0; gossip->rumours && rank < gossip->roster->size; rank++)
        free(gossip->rumours[rank].transfers);
    free(gossip->rumours);
    free(gossip->contacts);
    gossip->rumours = NULL;
    gossip->contacts = NULL;
}

contact *gossip_contact(gossip *gossip, int rank, nanos now)
{
    for (int i = 0; i < gossip->contact_count; i++)
        if (gossip->contacts[i].rank == rank)
            return &gossip->contacts[i];

    contact *made = &gossip->contacts[gossip->contact_count++];
    *made = (contact){.rank = rank, .heard_at = now, .beat_at = now};
    if (gossip_is_present(gossip, rank))
        gossip->port.watch(gossip->port.arg, rank, true);
    return made;
}

static void watch_nearest(gossip *gossip, int direction, nanos now)
{
    int own = gossip->roster->rank;
    int rank = ring_step(gossip, own, direction);
    while (rank != own && !gossip_is_present(gossip, rank))
        rank = ring_step(gossip, rank, direction);
    if (rank != own)
        gossip_contact(gossip, rank, now);
}

void gossip_lose(gossip *gossip, int rank, presence presence, nanos now)
{
    gossip->rumours[rank].presence = presence;
    gossip->rumours[rank].gone_at = now;
    if (rank == gossip->roster->rank)
        return;

    gossip->port.watch(gossip->port.arg, rank, false);
    watch_nearest(gossip, 1, now);
    watch_nearest(gossip, -1, now);
}

void gossip_send(const gossip *gossip, int peer, const note *note)
{
    gossip->port.send(gossip->port.arg, peer, note);
}

void gossip_spread(const gossip *gossip, const note *note, int except)
{
    /* Also to contacts that have said goodbye: until they close, they look for one who stays. */
    for (int i = 0; i < gossip->contact_count; i++)
        if (gossip->contacts[i].rank != except)
            gossip_send(gossip, gossip->contacts[i].rank, note);
}

static int ring_distance(const gossip *gossip, int a, int b)
{
    int places = abs(a - b);
    return 2 * places > gossip->roster->size ? gossip->roster->size - places : places;
}

void gossip_route(const gossip *gossip, int to, const note *note)
{
    int own_distance = ring_distance(gossip, gossip->roster->rank, to);
    for (int i = 0; i < gossip->contact_count; i++)
        if (ring_distance(gossip, gossip->contacts[i].rank, to) < own_distance)
            gossip_send(gossip, gossip->contacts[i].rank, note);
}

static void repeat_goodbye(const gossip *gossip, int peer, int rank)
{
    const rumour *of = &gossip->rumours[rank];
    note made = note_goodbye(rank, of->finished, of->transfers);
    gossip_send(gossip, peer, &made);
}

void gossip_repeat(const gossip *gossip, int peer)
{
    if (gossip->news == 0)
        return;

    /* First, so that those who left because of the failure are not taken for its cause. */
    if (gossip->has_verdict)
        gossip_send(gossip, peer, &gossip->verdict);

    for (int rank = 0; rank < gossip->roster->size; rank++) {
        const rumour *of = &gossip->rumours[rank];
        if (of->presence == LEFT)
            repeat_goodbye(gossip, peer, rank);
        else if (of->nics_serial)
            gossip_send(gossip, peer,
                        &(note){.kind = NOTE_NICS,
                                .rank = rank,
                                .serial = of->nics_serial,
                                .nics_down = of->nics_down});
    }
}

void gossip_take_verdict(gossip *gossip, int from, const note *note, nanos now)
{
    if (gossip->has_verdict)
        return;

    gossip->has_verdict = true;
    gossip->verdict_at = now;
    gossip->verdict = *note;
    gossip->news++;
    gossip_spread(gossip, note, from);
}

void gossip_take_nics(gossip *gossip, int from, const note *note)
{
    rumour *of = &gossip->rumours[note->rank];
    if (note->serial <= of->nics_serial)
        return;

    uint64_t changed = of->nics_down ^ note->nics_down;
    of->nics_serial = note->serial;
    of->nics_down = note->nics_down;
    gossip->news++;
    gossip_spread(gossip, note, from);

    uint32_t count = gossip->roster->cards[note->rank].nics.count;
    for (uint32_t nic = 0; nic < count && nic < NICS_MAX; nic++)
        if (changed >> nic & 1)
            gossip->port.nic(gossip->port.arg, note->rank, (int)nic, !(note->nics_down >> nic & 1));
}

void gossip_blame(gossip *gossip, nanos now, belay_status cause, int rank, const char *format, ...)
{
    note made = {.kind = NOTE_VERDICT, .rank = rank, .verdict.cause = cause};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(made.verdict.message, sizeof made.verdict.message, format, arguments);
    va_end(arguments);
    gossip_take_verdict(gossip, -1, &made, now);
}

work_text gossip_during(const gossip *gossip)
{
    const workload *work = &gossip->work;
    const ledger_view *oldest = NULL;
    for (int queue = 0; queue < COLLECTIVE_QUEUES; queue++)
        if (work->has_head[queue] && (!oldest || work->heads[queue].number < oldest->number))
            oldest = &work->heads[queue];
    if (!oldest && work->other_count)
        oldest = &work->others[0];

    work_text during = {""};
    if (oldest)
        (void)snprintf(during.text, sizeof during.text, " during %s",
                       signature_name(&oldest->signature, oldest->number).text);
    return during;
}
