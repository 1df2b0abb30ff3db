#include "member/agreement.h"

#include <stdlib.h>
#include <string.h>

#include "member/ballot.h"
#include "watchdog/silence.h"

#define MARGIN_MAX (2 * SECOND)
#define ECHO_PATIENCE SECOND
#define HURRY_WAIT_MIN (25 * MILLISECOND)
/* A hurry lasts for this many waits, since a silent rank may hide another below it. */
#define HURRY_WAITS 4

/* Besides the view's: proved, disowned, answered and two of scratch. */
#define OWN_SETS 5

agreement *agreement_new(gossip *gossip, const agreement_port *port, bool needs_quorum)
{
    int size = gossip->roster->size;
    size_t words = bits_words(size);
    size_t set_bytes = (VIEW_SETS + OWN_SETS) * words * sizeof(uint64_t);
    agreement *self =
        calloc(1, sizeof *self + set_bytes + 3 * motion_bytes(size) + message_bytes(size, 2));
    if (!self)
        return NULL;

    uint64_t *sets = (uint64_t *)(self + 1);
    char *motions = (char *)sets + set_bytes;
    *self = (agreement){.gossip = gossip,
                        .port = *port,
                        .rank = gossip->roster->rank,
                        .size = size,
                        .needs_quorum = needs_quorum,
                        .view = {.words = words, .sets = sets},
                        .proved = sets + VIEW_SETS * words,
                        .disowned = sets + (VIEW_SETS + 1) * words,
                        .answered = sets + (VIEW_SETS + 2) * words,
                        .scratch = sets + (VIEW_SETS + 3) * words,
                        .own = (motion *)motions,
                        .accepted = (motion *)(motions + motion_bytes(size)),
                        .decision = (motion *)(motions + 2 * motion_bytes(size)),
                        .draft = (message *)(motions + 3 * motion_bytes(size))};
    motion_clear(self->decision, size);
    ballot_follow_view(self);
    return self;
}

void agreement_free(agreement *self)
{
    for (int i = 0; self && i < TREE_CHILDREN_MAX; i++)
        free(self->ballot.branches[i].report);
    free(self);
}

size_t agreement_message_bytes(int size)
{
    return message_bytes(size, 2);
}

nanos agreement_patience(nanos now, nanos deadline)
{
    if (deadline >= NANOS_NEVER)
        return NANOS_NEVER;
    return deadline - nanos_min((deadline - now) / 4, MARGIN_MAX);
}

belay_status agreement_outcome(const agreement *self)
{
    return self->outcome;
}

belay_status agreement_standing(const agreement *self)
{
    return self->standing;
}

const motion *agreement_decision(const agreement *self)
{
    return self->decision;
}

const uint64_t *agreement_out(const agreement *self)
{
    return self->view.sets;
}

/* ---- Inputs ---- */

void agreement_quit(agreement *self, belay_status status)
{
    ballot_resign(self, status, MESSAGE_RESIGNATION);
}

void agreement_start(agreement *self, const agreement_call *call)
{
    self->is_used = true;
    self->outcome = self->standing == BELAY_OK ? BELAY_IN_PROGRESS : self->standing;
    if (self->standing != BELAY_OK)
        return;

    motion_clear(self->own, self->size);
    votes *own = &self->own->votes;
    own->flags = call->flags;
    own->topics = call->topic;
    own->failed = call->has_failed;
    own->max_new = call->max_new;
    own->joiners = call->joiners;
    for (int i = 0; i < call->joiners && i < SPONSORS_MAX; i++)
        own->sponsors[i] = (uint16_t)self->rank;
    if (call->id) {
        own->host = self->rank;
        own->id = *call->id;
    }
    self->patience = call->patience;
    self->deadline = call->deadline;
    self->ballot.needs_report = true;

    for (int i = 0; i < call->exclude_count; i++)
        view_put_out(&self->view, call->exclude[i], VIEW_BARRED);
}

void agreement_note_proof(agreement *self, int peer)
{
    view_put_out(&self->view, peer, VIEW_GONE);
    bits_add(self->proved, peer);
    self->ballot.needs_report = true;
}

void agreement_note_disowned(agreement *self)
{
    agreement_quit(self, BELAY_ERR_EXCLUDED);
}

/* For a peer that is behind, or may be. */
static void bring_up_to_date(agreement *self, int peer)
{
    if (self->instance > 0)
        ballot_send_decision(self, peer, self->instance - 1, self->decision);
    if (self->standing != BELAY_OK) {
        ballot_send(self, peer, MESSAGE_RESIGNATION, NULL);
        return;
    }
    /* A view that has yet to be checked goes out with the next tick. */
    if (!self->view.has_news)
        ballot_send(self, peer, MESSAGE_VIEW, NULL);
    ballot_repeat(self, peer);
}

void agreement_note_connection(agreement *self, int peer)
{
    if (self->is_used || self->standing != BELAY_OK)
        bring_up_to_date(self, peer);
}

static bool is_valid(const message *heard, size_t bytes, int size)
{
    if (bytes < sizeof *heard || heard->kind >= MESSAGE_KINDS ||
        bytes < message_bytes(size, message_motion_count(heard)))
        return false;
    for (int i = 0; i < message_motion_count(heard); i++)
        if (!motion_is_valid(message_motion(heard, size, i), size))
            return false;
    return view_is_valid(heard->view, size) && heard->hurry_wait >= 0 &&
           heard->hurry_wait <= MARGIN_MAX;
}

/* A decision is true whoever tells of it, also a rank that is out. */
static void take_decision(agreement *self, int from, const message *heard)
{
    const motion *decided = message_motion(heard, self->size, 0);
    bool is_lost = motion_loss(decided, self->size, self->rank) != LOSS_REASONS;
    if (self->standing != BELAY_OK && is_lost)
        agreement_quit(self, BELAY_ERR_EXCLUDED);
    else if (self->standing == BELAY_OK && (is_lost || heard->instance == self->instance))
        ballot_conclude(self, from, heard->instance, decided);
}

static void take_resignation(agreement *self, int from, const message *heard)
{
    if (heard->kind == MESSAGE_DISSOLUTION && heard->instance == self->instance &&
        !view_is_out(&self->view, from) &&
        bits_cover(self->view.sets, heard->view, self->view.words))
        ballot_resign(self, BELAY_ERR_NO_QUORUM, MESSAGE_DISSOLUTION);
    view_put_out(&self->view, from, VIEW_GONE);
}

static void start_hurry(agreement *self, uint64_t hurries, nanos wait, nanos now)
{
    self->current.hurries = hurries;
    self->current.hurry_wait = wait;
    self->current.hurry_ends_at = now + HURRY_WAITS * wait;
    self->current.answers_due_at = 0;
    self->view.has_news = true;
    memset(self->answered, 0, self->view.words * sizeof *self->answered);
}

static void take_moods(agreement *self, int from, const message *heard, nanos now)
{
    instance_state *current = &self->current;
    if (heard->moods & ~current->moods) {
        current->moods |= heard->moods;
        self->view.has_news = true;
        self->ballot.needs_report = true;
    }
    if (heard->hurries > current->hurries)
        start_hurry(self, heard->hurries, heard->hurry_wait, now);
    if (heard->hurries == current->hurries)
        bits_add(self->answered, from);
}

static void take_from_member(agreement *self, int from, const message *heard, nanos now)
{
    if (bits_has(heard->view, self->rank)) {
        agreement_quit(self, BELAY_ERR_EXCLUDED);
        return;
    }
    view_merge(&self->view, heard->view);
    ballot_follow_view(self);

    if (heard->instance < self->instance) {
        bring_up_to_date(self, from);
    } else if (heard->instance > self->instance) {
        /* Whoever is ahead answers with the decision. */
        self->view.has_news = true;
    } else {
        take_moods(self, from, heard, now);
        if (bits_cover(heard->view, self->view.sets, self->view.words))
            ballot_take(self, from, heard);
    }
}

bool agreement_receive(agreement *self, int from, const void *data, size_t bytes, nanos now)
{
    const message *heard = data;
    if (!is_valid(heard, bytes, self->size))
        return false;

    self->is_used = true;
    if (heard->kind == MESSAGE_DECISION)
        take_decision(self, from, heard);
    else if (heard->kind >= MESSAGE_RESIGNATION)
        take_resignation(self, from, heard);
    else if (self->standing != BELAY_OK)
        bring_up_to_date(self, from);
    else if (!view_is_out(&self->view, from))
        take_from_member(self, from, heard, now);
    return true;
}

/* ---- Time ---- */

static int neighbour(const tree_place *place, int index)
{
    return index < place->child_count ? place->children[index] : place->parent;
}

static int neighbour_count(const tree_place *place)
{
    return place->child_count + (place->parent >= 0);
}

/* A deadline may come before peer_timeout. Every rank passes a hurry on to all its contacts, so a
 * neighbour that does not is silent. */
static nanos hurry(agreement *self, nanos now)
{
    instance_state *current = &self->current;
    bool is_patient = self->outcome == BELAY_IN_PROGRESS && !current->is_urgent;
    if (is_patient && now >= self->patience) {
        is_patient = false;
        current->is_urgent = true;
        self->ballot.needs_report = true;
        nanos wait = nanos_min(self->deadline - self->patience, MARGIN_MAX) / HURRY_WAITS;
        if (now >= current->hurry_ends_at)
            start_hurry(self, current->hurries + 1, nanos_max(wait, HURRY_WAIT_MIN), now);
    }
    nanos next = is_patient ? self->patience : NANOS_NEVER;
    if (now >= current->hurry_ends_at)
        return next;

    if (!current->answers_due_at)
        current->answers_due_at = now + current->hurry_wait;
    if (now < current->answers_due_at)
        return nanos_min(next, current->answers_due_at);
    const tree_place *place = &self->ballot.place;
    for (int i = 0; i < neighbour_count(place); i++)
        if (!bits_has(self->answered, neighbour(place, i)))
            view_put_out(&self->view, neighbour(place, i), VIEW_OUT);
    return next;
}

/* Could the view be a quorum, if all that seem gone were proved so? */
static bool is_viable(const agreement *self)
{
    const view *seen = &self->view;
    uint64_t *uncounted = self->scratch;
    memcpy(uncounted, self->proved, seen->words * sizeof *uncounted);
    bits_merge(uncounted, view_ranks(seen, VIEW_GONE), seen->words);
    bits_merge(uncounted, view_ranks(seen, VIEW_BARRED), seen->words);
    motion_list_losses(self->decision, self->size, uncounted);
    return !self->needs_quorum || quorum_is_met(seen->sets, uncounted, self->size);
}

/* Those who have decided and left may have been missed before their decision has come. */
static bool may_yet_learn_decision(agreement *self, nanos now)
{
    instance_state *current = &self->current;
    if (!current->doomed_at)
        current->doomed_at = now + silence_beat(self->gossip->peer_timeout);
    return current->accepted_in && now < current->doomed_at;
}

static void spread_view(agreement *self)
{
    /* Or a rank that is excluded might never learn that its last call had succeeded. */
    if (self->view.has_news && self->instance > 0 &&
        bits_count(view_ranks(&self->view, VIEW_BARRED), self->view.words))
        ballot_send_decision(self, ALL_CONTACTS, self->instance - 1, self->decision);
    if (self->view.has_news)
        ballot_send(self, ALL_CONTACTS, MESSAGE_VIEW, NULL);
    self->view.has_news = false;
}

/* A rank that has excluded itself stays until a peer echoes that. Were the proof of its leaving to
 * come first, its word would no longer count, nor would the others that it excludes. */
static nanos withdraw(agreement *self, nanos now)
{
    if (!self->current.doomed_at)
        self->current.doomed_at =
            nanos_min(now + nanos_min(self->gossip->peer_timeout, ECHO_PATIENCE), self->deadline);
    spread_view(self);
    if (now >= self->current.doomed_at ||
        bits_count(self->view.sets, self->view.words) == self->size)
        agreement_quit(self, BELAY_ERR_EXCLUDED);
    return self->current.doomed_at;
}

static nanos pass(agreement *self, nanos now)
{
    view_review review = view_review_contacts(&self->view, self->gossip, !self->needs_quorum, now);
    ballot_follow_view(self);
    nanos next = nanos_min(review.next, hurry(self, now));
    ballot_follow_view(self);

    /* A minority keeps its view to itself, or it would take the majority down with it. */
    if (review.standing == BELAY_OK && self->view.has_news && !is_viable(self)) {
        if (may_yet_learn_decision(self, now))
            return self->current.doomed_at;
        review.standing = BELAY_ERR_NO_QUORUM;
    }
    self->current.doomed_at = 0;
    if (review.standing != BELAY_OK)
        agreement_quit(self, review.standing);
    if (self->standing != BELAY_OK || !self->is_used)
        return next;

    for (int i = 0; i < neighbour_count(&self->ballot.place); i++)
        gossip_contact(self->gossip, neighbour(&self->ballot.place, i), now);
    spread_view(self);
    return nanos_min(next, ballot_advance(self, now));
}

nanos agreement_tick(agreement *self, nanos now)
{
    nanos next = NANOS_NEVER;
    for (bool has_more = true; has_more && self->standing == BELAY_OK;) {
        int contacts = self->gossip->contact_count;
        bool had_news = self->view.has_news;
        uint32_t number = self->ballot.number;
        next = view_is_out(&self->view, self->rank) ? withdraw(self, now) : pass(self, now);
        /* A new contact may be known to be gone, and a new ballot has its own times. */
        has_more = self->is_used && !self->current.doomed_at &&
                   (self->view.has_news || had_news || contacts != self->gossip->contact_count ||
                    number != self->ballot.number);
    }
    if (self->outcome == BELAY_IN_PROGRESS && now >= self->deadline)
        agreement_quit(self,
                       self->current.moods & MOOD_FEW ? BELAY_ERR_NO_QUORUM : BELAY_ERR_TIMEOUT);
    if (self->standing != BELAY_OK)
        return NANOS_NEVER;
    return self->outcome == BELAY_IN_PROGRESS ? nanos_min(next, self->deadline) : next;
}
