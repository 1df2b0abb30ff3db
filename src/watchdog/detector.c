#include "watchdog/detector.h"

bool detector_init(detector *detector, const roster *roster, const detector_port *port, nanos now)
{
    *detector = (struct detector){.judges_at = NANOS_NEVER};
    silence_init(&detector->silence);
    departure_init(&detector->departure);
    return gossip_init(&detector->gossip, roster, port, now);
}

void detector_free(detector *detector)
{
    gossip_free(&detector->gossip);
}

void detector_observe(detector *detector, const workload *work)
{
    detector->gossip.work = *work;
}

static contact *hear(gossip *gossip, int rank, nanos now)
{
    contact *peer = gossip_contact(gossip, rank, now);
    if (!peer->is_heard && gossip->rumours[rank].presence == MISSING) {
        gossip->rumours[rank].presence = PRESENT;
        gossip->port.watch(gossip->port.arg, rank, true);
    }
    silence_note_word(gossip, peer, now);
    peer->is_heard = true;
    peer->heard_at = now;
    return peer;
}

void detector_receive(detector *detector, int from, const note *note, nanos now)
{
    gossip *gossip = &detector->gossip;
    contact *peer = hear(gossip, from, now);
    switch (note->kind) {
    case NOTE_VERDICT:
        gossip_take_verdict(gossip, from, note, now);
        break;
    case NOTE_GOODBYE:
    case NOTE_LONG_GOODBYE:
        departure_take_goodbye(&detector->departure, gossip, from, note, now);
        break;
    case NOTE_NICS:
        gossip_take_nics(gossip, from, note);
        break;
    case NOTE_HANDOVER:
        gossip_send(gossip, from, &(struct note){.kind = NOTE_RECEIPT, .serial = note->serial});
        break;
    case NOTE_RECEIPT:
        if (note->serial > peer->receipt_serial)
            peer->receipt_serial = note->serial;
        break;
    case NOTE_DOUBT:
        silence_take_doubt(gossip, from, note, now);
        break;
    case NOTE_ALIVE:
        silence_take_alive(gossip, from, note, now);
        break;
    case NOTE_SURVEY:
        diagnosis_take_survey(&detector->diagnosis, gossip, peer, note, now);
        break;
    case NOTE_COMPARE:
        if (gossip_may_judge(gossip))
            gossip->port.compare(gossip->port.arg, from, note->compare.number,
                                 &note->compare.signature);
        break;
    case NOTE_INQUIRY:
    case NOTE_REPLY:
        inquiry_take(&detector->inquiry, gossip, note);
        break;
    case NOTE_BALLOTS:
        vote_take_ballots(&detector->vote, &note->ballots, now);
        break;
    default:
        break;
    }
}

void detector_note_connection(detector *detector, int peer, nanos now)
{
    gossip *gossip = &detector->gossip;
    gossip_contact(gossip, peer, now)->handover_serial = 0;
    gossip_repeat(gossip, peer);
    gossip_send(gossip, peer, &(note){.kind = NOTE_BEAT});
    if (detector->diagnosis.serial && now < detector->diagnosis.started_at + SURVEY_TIME)
        detector->diagnosis.has_news = true;
    detector->vote.has_news = detector->vote.is_open;
}

void detector_note_gone(detector *detector, int peer, nanos now)
{
    departure_note_gone(&detector->departure, &detector->gossip, peer, now);
}

void detector_note_never_reached(detector *detector, int peer, const char *tried, nanos now)
{
    gossip *gossip = &detector->gossip;
    if (gossip_may_judge(gossip))
        silence_blame_cut(gossip, gossip->roster->rank, peer, tried, now);
}

void detector_note_unreachable(detector *detector, int peer, const char *tried, nanos now)
{
    silence_note_unreachable(&detector->silence, peer, tried, now);
}

void detector_note_own_nic(detector *detector, int nic, bool is_up)
{
    gossip *gossip = &detector->gossip;
    int rank = gossip->roster->rank;
    const rumour *own = &gossip->rumours[rank];
    uint64_t bit = (uint64_t)1 << nic;
    note made = {.kind = NOTE_NICS, .rank = rank, .serial = own->nics_serial + 1};
    made.nics_down = is_up ? own->nics_down & ~bit : own->nics_down | bit;
    if (made.nics_down != own->nics_down)
        gossip_take_nics(gossip, -1, &made);
}

void detector_note_pause(detector *detector, nanos pause, nanos now)
{
    /* No more than the pause itself, so that a process that is often starved still judges. */
    gossip *gossip = &detector->gossip;
    for (int i = 0; i < gossip->contact_count; i++)
        gossip->contacts[i].heard_at = nanos_min(gossip->contacts[i].heard_at + pause, now);
}

void detector_note_mismatch(detector *detector, const mismatch *found, nanos now)
{
    vote_take_finding(&detector->vote, found, now);
}

void detector_note_failure(detector *detector, const belay_failure *failure, nanos now)
{
    if (!detector->gossip.has_verdict)
        gossip_blame(&detector->gossip, now, failure->cause, failure->rank, "%s", failure->message);
}

nanos detector_tick(detector *detector, nanos now)
{
    gossip *gossip = &detector->gossip;
    nanos beat_at = silence_send_beats(gossip, now);

    /* From the surest evidence to the least sure. A mismatch explains any deadline. */
    nanos judges_at = vote_judge(&detector->vote, gossip, now);
    bool has_mismatch = judges_at != NANOS_NEVER;
    if (gossip_may_judge(gossip))
        departure_judge(&detector->departure, gossip, now);
    if (gossip_may_judge(gossip))
        judges_at = nanos_min(judges_at, silence_judge(&detector->silence, gossip, now));
    if (gossip_may_judge(gossip) && !has_mismatch)
        judges_at = nanos_min(judges_at, diagnosis_judge(&detector->diagnosis, gossip, now));
    if (gossip_may_judge(gossip) && !has_mismatch)
        judges_at = nanos_min(judges_at, inquiry_judge(&detector->inquiry, gossip, now));
    if (gossip->is_leaving)
        departure_hand_over(gossip);

    detector->judges_at = gossip_may_judge(gossip) ? judges_at : NANOS_NEVER;
    return nanos_min(beat_at, detector->judges_at);
}

static bool may_finish_spared_work(const gossip *gossip, nanos now)
{
    const workload *work = &gossip->work;
    const note *verdict = &gossip->verdict;
    bool has_collective = work->finished < verdict->verdict.spared && work->finished < work->posted;
    bool has_transfer = verdict->verdict.cause == BELAY_ERR_PEER_DEAD &&
                        departure_can_finish_transfer(gossip, verdict->rank, now);
    if (!has_collective && !has_transfer)
        return false;

    for (int queue = 0; queue < COLLECTIVE_QUEUES; queue++)
        if (work->has_head[queue] && now >= work->heads[queue].deadline)
            return false;
    for (int i = 0; i < work->other_count; i++)
        if (now >= work->others[i].deadline)
            return false;
    /* The ranks that have failed may have taken data with them. */
    return now - gossip->verdict_at < gossip->peer_timeout;
}

const note *detector_verdict(const detector *detector, nanos now)
{
    const gossip *gossip = &detector->gossip;
    return gossip->has_verdict && !may_finish_spared_work(gossip, now) ? &gossip->verdict : NULL;
}

bool detector_is_connected(const detector *detector)
{
    const gossip *gossip = &detector->gossip;
    for (int i = 0; i < gossip->contact_count; i++)
        if (gossip->contacts[i].is_founding && !gossip->contacts[i].is_heard)
            return false;
    return true;
}

void detector_leave(detector *detector, nanos now)
{
    gossip *gossip = &detector->gossip;
    gossip->is_leaving = true;
    note made =
        note_goodbye(gossip->roster->rank, gossip->work.finished, gossip->work.transfers_finished);
    departure_take_goodbye(&detector->departure, gossip, -1, &made, now);
}

bool detector_has_left(const detector *detector)
{
    return detector->gossip.is_leaving && departure_is_handed_over(&detector->gossip);
}
