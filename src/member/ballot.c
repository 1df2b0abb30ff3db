#include "member/ballot.h"

#include <stdlib.h>
#include <string.h>

/* A proof may trail the first sign of a death, and an excluded rank has to hear of it first. */
#define PROOF_PATIENCE SECOND

/* ---- Sending ---- */

static void send_draft(agreement *self, int to, message_kind kind, uint64_t instance)
{
    message *draft = self->draft;
    draft->kind = kind;
    draft->moods = self->current.moods;
    draft->instance = instance;
    draft->serial = ++self->serial;
    draft->hurries = self->current.hurries;
    draft->hurry_wait = self->current.hurry_wait;
    memcpy(draft->view, self->view.sets, VIEW_SETS * self->view.words * sizeof(uint64_t));

    size_t bytes = message_bytes(self->size, message_motion_count(draft));
    if (to != ALL_CONTACTS)
        self->port.send(self->port.arg, to, draft, bytes);
    for (int i = 0; to == ALL_CONTACTS && i < self->gossip->contact_count; i++)
        self->port.send(self->port.arg, self->gossip->contacts[i].rank, draft, bytes);
}

void ballot_send(agreement *self, int to, message_kind kind, const motion *body)
{
    if (body)
        memcpy(message_motion(self->draft, self->size, 0), body, motion_bytes(self->size));
    send_draft(self, to, kind, self->instance);
}

void ballot_send_decision(agreement *self, int to, uint64_t instance, const motion *decided)
{
    memcpy(message_motion(self->draft, self->size, 0), decided, motion_bytes(self->size));
    send_draft(self, to, MESSAGE_DECISION, instance);
}

void ballot_resign(agreement *self, belay_status status, message_kind kind)
{
    /* To know that the others went on is to know more. */
    if (self->standing == BELAY_ERR_NO_QUORUM && status == BELAY_ERR_EXCLUDED)
        self->standing = status;
    if (self->standing != BELAY_OK)
        return;

    self->standing = status;
    if (self->outcome == BELAY_IN_PROGRESS)
        self->outcome = status;
    /* A straggler may not get to ask for it before this rank has gone. */
    if (self->instance > 0)
        ballot_send_decision(self, ALL_CONTACTS, self->instance - 1, self->decision);
    ballot_send(self, ALL_CONTACTS, kind, NULL);
    self->port.leave(self->port.arg);
}

/* ---- Opening and closing ---- */

void ballot_follow_view(agreement *self)
{
    ballot *open = &self->ballot;
    uint32_t number = (uint32_t)bits_count(self->view.sets, self->view.words) + 1;
    if (number == open->number)
        return;

    open->number = number;
    open->place = tree_find_place(self->view.sets, self->size, self->rank);
    open->needs_report = true;
    open->needs_acceptance = false;
    open->gives_up_at = 0;
    for (int i = 0; i < TREE_CHILDREN_MAX; i++)
        open->branches[i] = (branch){.report = open->branches[i].report};
    self->current.answers_due_at = 0;
}

static void pass_on_decision(agreement *self, int from, uint64_t instance, const motion *decided)
{
    const tree_place *place = &self->ballot.place;
    /* The ranks that it leaves out are not in the tree. */
    if (memcmp(decided->lost, self->decision->lost, motion_bytes(self->size) - sizeof(motion)) !=
        0) {
        ballot_send_decision(self, ALL_CONTACTS, instance, decided);
        return;
    }
    /* The farthest child has the most ranks below it. */
    for (int i = place->child_count - 1; i >= 0; i--)
        if (place->children[i] != from)
            ballot_send_decision(self, place->children[i], instance, decided);
    if (place->parent >= 0 && place->parent != from)
        ballot_send_decision(self, place->parent, instance, decided);
}

void ballot_conclude(agreement *self, int from, uint64_t instance, const motion *decided)
{
    pass_on_decision(self, from, instance, decided);
    if (motion_loss(decided, self->size, self->rank) != LOSS_REASONS) {
        ballot_resign(self, BELAY_ERR_EXCLUDED, MESSAGE_RESIGNATION);
        return;
    }

    memcpy(self->decision, decided, motion_bytes(self->size));
    self->view.has_news |= motion_list_losses(decided, self->size, self->view.sets);
    self->outcome = BELAY_OK;
    self->instance++;
    self->current = (instance_state){0};
    self->ballot.number = 0;
    ballot_follow_view(self);
}

/* ---- Hearing ---- */

static branch *branch_of(ballot *open, int rank)
{
    for (int i = 0; i < open->place.child_count; i++)
        if (open->place.children[i] == rank)
            return &open->branches[i];
    return NULL;
}

static bool has_accepted(const agreement *self)
{
    return self->current.accepted_in == self->ballot.number;
}

static void accept_motion(agreement *self, const motion *proposed)
{
    memcpy(self->accepted, proposed, motion_bytes(self->size));
    self->current.accepted_in = self->ballot.number;
    self->ballot.needs_acceptance = true;
    for (int i = 0; i < self->ballot.place.child_count; i++)
        self->ballot.branches[i].needs_proposal = true;
}

static void take_report(agreement *self, branch *child, const message *heard)
{
    if (child->has_reported && heard->serial <= child->report->serial)
        return;
    if (!child->report)
        child->report = malloc(message_bytes(self->size, 2));
    if (!child->report) {
        ballot_resign(self, BELAY_ERR_SYSTEM, MESSAGE_RESIGNATION);
        return;
    }
    memcpy(child->report, heard, message_bytes(self->size, message_motion_count(heard)));
    child->has_reported = true;
    self->ballot.needs_report = true;
}

void ballot_take(agreement *self, int from, const message *heard)
{
    branch *child = branch_of(&self->ballot, from);
    if (heard->kind == MESSAGE_REPORT && child)
        take_report(self, child, heard);
    else if (heard->kind == MESSAGE_ACCEPTANCE && child)
        child->has_accepted = true;
    else if (heard->kind == MESSAGE_PROPOSAL && !has_accepted(self))
        accept_motion(self, message_motion(heard, self->size, 0));
}

void ballot_repeat(agreement *self, int peer)
{
    ballot *open = &self->ballot;
    branch *child = branch_of(open, peer);
    if (child)
        child->needs_proposal = has_accepted(self);
    if (peer == open->place.parent) {
        open->needs_report = true;
        open->needs_acceptance = has_accepted(self);
    }
}

/* ---- The first phase ---- */

static bool has_all_reports(const agreement *self)
{
    for (int i = 0; i < self->ballot.place.child_count; i++)
        if (!self->ballot.branches[i].has_reported)
            return false;
    return self->outcome == BELAY_IN_PROGRESS || self->current.hurries;
}

static void disown_those_out(agreement *self)
{
    for (size_t word = 0; word < self->view.words; word++) {
        uint64_t fresh = self->view.sets[word] & ~self->disowned[word];
        self->disowned[word] |= fresh;
        for (; fresh; fresh &= fresh - 1)
            self->port.disown(self->port.arg, (int)word * 64 + __builtin_ctzll(fresh));
    }
}

/* Leaves in the draft the report of this rank and all below it. */
static void draft_report(agreement *self)
{
    int size = self->size;
    report_summary *summary = &self->draft->summary;
    motion *sum = message_motion(self->draft, size, 0);
    const motion *accepted = self->accepted;
    *summary = (report_summary){.accepted_in = self->current.accepted_in,
                                .are_wary = self->current.moods & MOOD_WARY,
                                .is_urgent = self->current.is_urgent};
    if (summary->are_wary)
        disown_those_out(self);

    motion_clear(sum, size);
    if (self->outcome == BELAY_IN_PROGRESS)
        motion_add(sum, self->own, size);
    else
        bits_add(motion_set(sum, size, LOSS_LATE), self->rank);
    sum->votes.failed |= self->gossip->has_verdict;
    bits_merge(motion_set(sum, size, LOSS_GONE), self->proved, self->view.words);

    for (int i = 0; i < self->ballot.place.child_count; i++) {
        const message *report = self->ballot.branches[i].report;
        motion_add(sum, message_motion(report, size, 0), size);
        summary->are_wary &= report->summary.are_wary;
        summary->is_urgent |= report->summary.is_urgent;
        if (report->summary.accepted_in > summary->accepted_in) {
            summary->accepted_in = report->summary.accepted_in;
            accepted = message_motion(report, size, 1);
        }
    }
    if (summary->accepted_in)
        memcpy(message_motion(self->draft, size, 1), accepted, motion_bytes(size));
}

static void declare(agreement *self, uint32_t mood)
{
    if (self->current.moods & mood)
        return;
    self->current.moods |= mood;
    self->view.has_news = true;
    self->ballot.needs_report = true;
}

/* Turns a sum of votes into a motion, by giving each rank that is out its reason. */
static void list_losses(const agreement *self, motion *sum)
{
    int size = self->size;
    const view *seen = &self->view;
    for (size_t word = 0; word < seen->words; word++) {
        uint64_t fresh = view_ranks(seen, VIEW_OUT)[word];
        for (loss_reason reason = 0; reason < LOSS_REASONS; reason++)
            fresh &= ~motion_set(self->decision, size, reason)[word];
        uint64_t barred = fresh & view_ranks(seen, VIEW_BARRED)[word];
        uint64_t gone = fresh & view_ranks(seen, VIEW_GONE)[word] & ~barred;
        motion_set(sum, size, LOSS_BARRED)[word] = barred;
        motion_set(sum, size, LOSS_GONE)[word] = gone;
        motion_set(sum, size, LOSS_SILENT)[word] = fresh & ~barred & ~gone;
    }
    bits_merge(sum->lost, self->decision->lost, LOSS_REASONS * seen->words);
    sum->votes.failed |= bits_count(sum->lost, LOSS_REASONS * seen->words) > 0;
}

/* At the top, with the report of the whole view in the draft. */
static void propose(agreement *self, nanos now)
{
    int size = self->size;
    size_t words = self->view.words;
    const report_summary *summary = &self->draft->summary;
    motion *sum = message_motion(self->draft, size, 0);
    uint64_t *uncounted = self->scratch;
    uint64_t *absent = self->scratch + words;
    memcpy(uncounted, motion_set(sum, size, LOSS_GONE), words * sizeof *uncounted);
    motion_list_losses(self->decision, size, uncounted);
    memcpy(absent, self->view.sets, words * sizeof *absent);

    if (self->needs_quorum && !quorum_is_met(absent, uncounted, size)) {
        if (!self->ballot.gives_up_at)
            self->ballot.gives_up_at = now + nanos_min(self->gossip->peer_timeout, PROOF_PATIENCE);
        declare(self, MOOD_FEW);
        return;
    }
    self->ballot.gives_up_at = 0;

    /* Those who are out may be alive, and must not be able to count this side's deaths. */
    if (self->needs_quorum && !bits_cover(uncounted, absent, words) && !summary->are_wary) {
        declare(self, MOOD_WARY);
        return;
    }
    if (summary->accepted_in) {
        accept_motion(self, message_motion(self->draft, size, 1));
        return;
    }

    bool has_late = bits_merge(absent, motion_set(sum, size, LOSS_LATE), words);
    if (has_late && !summary->is_urgent)
        return;
    if (self->needs_quorum && !quorum_is_met(absent, uncounted, size)) {
        declare(self, MOOD_FEW);
        return;
    }
    list_losses(self, sum);
    accept_motion(self, sum);
}

/* ---- The second phase ---- */

static void gather_acceptances(agreement *self)
{
    ballot *open = &self->ballot;
    bool have_all = true;
    for (int i = open->place.child_count - 1; i >= 0; i--) {
        if (open->branches[i].needs_proposal)
            ballot_send(self, open->place.children[i], MESSAGE_PROPOSAL, self->accepted);
        open->branches[i].needs_proposal = false;
        have_all &= open->branches[i].has_accepted;
    }
    if (!have_all || !open->needs_acceptance)
        return;

    open->needs_acceptance = false;
    /* The second of two ranks knows that both have accepted. */
    bool is_pair = open->number + 1 == (uint32_t)self->size;
    if (open->place.parent >= 0 && !is_pair)
        ballot_send(self, open->place.parent, MESSAGE_ACCEPTANCE, NULL);
    else
        ballot_conclude(self, -1, self->instance, self->accepted);
}

nanos ballot_advance(agreement *self, nanos now)
{
    ballot *open = &self->ballot;
    if (!has_accepted(self) && open->needs_report && has_all_reports(self)) {
        open->needs_report = false;
        draft_report(self);
        if (open->place.parent >= 0)
            ballot_send(self, open->place.parent, MESSAGE_REPORT, NULL);
        else
            propose(self, now);
    }
    if (has_accepted(self))
        gather_acceptances(self);

    if (open->gives_up_at && now >= open->gives_up_at)
        ballot_resign(self, BELAY_ERR_NO_QUORUM, MESSAGE_DISSOLUTION);
    return open->gives_up_at ? open->gives_up_at : NANOS_NEVER;
}
