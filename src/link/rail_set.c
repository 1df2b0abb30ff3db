#include "link/rail_set.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* How long an answer may wait for a chunk to ride on. */
#define ANSWER_DELAY_MAX (5 * MILLISECOND)

static bool has_bit(unsigned bits, int index)
{
    return bits >> index & 1;
}

void rail_set_init(rail_set *set, const rail_set_plan *plan)
{
    *set = (rail_set){.plan = *plan};
    for (int i = 0; i < plan->count; i++) {
        rail_timing timing = {.timeout = plan->rail_timeout, .gives_way = plan->is_higher_rank};
        rail_health_init(&set->rails[i].health, &timing);
        list_init(&set->rails[i].closing);
        set->rails[i].answer_at = NANOS_NEVER;
    }
}

static void report(rail_set *set, int index, rail_news news, const char *reason)
{
    set->plan.host.report(set->plan.host.arg, index, news, reason);
}

static bool is_last(const rail_set *set, int index)
{
    return (set->up & ~(1U << index)) == 0;
}

static bool is_own_epoch(const rail_set *set, uint32_t epoch)
{
    return epoch % 2 == set->plan.is_higher_rank;
}

static void publish(rail_set *set, int index)
{
    const rail_health *health = &set->rails[index].health;
    set->up &= ~(1U << index);
    set->up |= (unsigned)(health->phase == RAIL_UP) << index;
    counter_set(&set->plan.counters[index].state, rail_health_state(health));
}

/* ---- Wires come and go ---- */

static void close_wire(rail *r)
{
    if (!r->wire)
        return;
    r->wire->transport->close(r->wire);
    list_append(&r->closing, &r->wire->node);
    r->wire = NULL;
    r->must_ask = false;
    r->is_urgent = false;
    r->answer_at = NANOS_NEVER;
}

static void reap_wires(rail *r)
{
    list_each_safe (node, &r->closing) {
        wire *old = container_of(node, wire, node);
        if (old->transport->is_closed(old)) {
            list_remove(node);
            old->transport->free(old);
        }
    }
}

/* The peer is told on every rail, since any of them may be the next to fail. */
static void retire_wires(rail_set *set, rail *r)
{
    reap_wires(r);
    uint32_t retired = r->wire ? r->epoch - 1 : r->epoch;
    if (!list_is_empty(&r->closing))
        retired = container_of(r->closing.next, wire, node)->epoch - 1;
    if (retired <= r->retired)
        return;

    r->retired = retired;
    for (int i = 0; i < set->plan.count; i++)
        rail_set_ask(set, i, false);
}

bool rail_set_wants(const rail_set *set, int index, rail_call call)
{
    const rail *r = &set->rails[index];
    /* If both ends are dialling, the lower epoch would only be replaced in a moment. */
    bool is_outbid = r->health.is_dialling && call.epoch < r->dialled;
    return call.epoch > r->epoch && !is_outbid;
}

void rail_set_adopt(rail_set *set, int index, rail_call call, wire *fresh, nanos now)
{
    rail *r = &set->rails[index];
    if (r->health.is_trusted)
        snprintf(r->reason, sizeof r->reason, "the connection had to be made again");
    close_wire(r);
    fresh->epoch = call.epoch;
    r->wire = fresh;
    r->epoch = call.epoch;
    r->asked = 0;
    r->answered = 0;
    r->peer_asked = 0;
    r->progress = 0;
    rail_health_on_wire(&r->health, now, call.after_loss, !is_own_epoch(set, call.epoch));
    rail_set_ask(set, index, true);
    publish(set, index);
}

void rail_set_dial_failed(rail_set *set, int index, rail_call call, int error, nanos now)
{
    rail *r = &set->rails[index];
    if (!r->health.is_dialling || call.epoch != r->dialled)
        return;
    char text[64];
    rail_health_on_dial_failed(&r->health, now, error);
    report(set, index, NEWS_ERROR, strerror_r(error, text, sizeof text));
    publish(set, index);
}

void rail_set_lose(rail_set *set, int index, nanos now, bool is_certain, const char *reason)
{
    rail *r = &set->rails[index];
    if (r->wire)
        report(set, index, NEWS_ERROR, reason);
    if (r->health.is_trusted)
        snprintf(r->reason, sizeof r->reason, "%s", reason);
    close_wire(r);
    rail_health_on_loss(&r->health, now, is_certain);
    publish(set, index);
}

void rail_set_note_nic_up(rail_set *set, int index, nanos now)
{
    rail_health_on_nic_up(&set->rails[index].health, now, is_last(set, index));
}

void rail_set_stop(rail_set *set)
{
    for (int i = 0; i < set->plan.count; i++)
        close_wire(&set->rails[i]);
}

bool rail_set_reap(rail_set *set)
{
    bool is_done = true;
    for (int i = 0; i < set->plan.count; i++) {
        reap_wires(&set->rails[i]);
        is_done &= list_is_empty(&set->rails[i].closing);
    }
    return is_done;
}

/* ---- Frames ---- */

unsigned rail_set_carriers(const rail_set *set)
{
    unsigned verbs = set->plan.verbs_rails;
    if (set->up & verbs)
        return set->up & verbs;
    /* TCP connects sooner, and must not take the first chunks for that reason alone. */
    for (int i = 0; verbs >> i; i++) {
        if (has_bit(verbs, i) && rail_health_is_undecided(&set->rails[i].health))
            return 0;
    }
    return set->up;
}

void rail_set_ask(rail_set *set, int index, bool is_urgent)
{
    rail *r = &set->rails[index];
    if (!r->wire)
        return;
    r->must_ask = true;
    r->is_urgent |= is_urgent;
}

void rail_set_answer_now(rail_set *set, nanos now)
{
    for (int i = 0; i < set->plan.count; i++) {
        if (set->rails[i].answer_at != NANOS_NEVER)
            set->rails[i].answer_at = now;
    }
}

bool rail_set_must_speak(const rail_set *set, int index, nanos now)
{
    return set->rails[index].must_ask || now >= set->rails[index].answer_at;
}

bool rail_set_send(rail_set *set, int index, link_frame *frame, const void *payload, nanos now)
{
    rail *r = &set->rails[index];
    bool asks = r->must_ask || (frame->flags & FRAME_HAS_CHUNK);
    if (r->is_urgent)
        frame->flags |= FRAME_URGENT;
    frame->asked = r->asked + asks;
    frame->answered = r->peer_asked;
    for (int i = 0; i < set->plan.count; i++) {
        frame->retired[i] = set->rails[i].retired;
        frame->lost_rails |= (uint16_t)((set->rails[i].health.loss != LOSS_NONE) << i);
    }
    /* A wire that stays full is as silent as one that takes the frame. */
    if (asks)
        rail_health_on_ask(&r->health, now);
    if (!r->wire->transport->send(r->wire, &frame->header, payload))
        return false;

    r->asked = frame->asked;
    r->must_ask = false;
    r->is_urgent = false;
    r->answer_at = NANOS_NEVER;
    return true;
}

static void follow_retirement(rail_set *set, int index, const link_frame *frame, nanos now)
{
    rail *r = &set->rails[index];
    uint32_t retired = frame->retired[index];
    if (retired < r->epoch)
        return;
    bool is_fault = has_bit(frame->lost_rails, index);
    bool is_news = retired > r->peer_retired;
    if (r->wire || (is_fault && r->health.loss == LOSS_SUSPECTED))
        rail_set_lose(set, index, now, is_fault, "the peer has given it up");
    if (is_news && !is_fault)
        rail_health_on_replaced(&r->health);
    r->epoch = retired;
    r->peer_retired = retired;
}

void rail_set_hear(rail_set *set, int index, const link_frame *frame, nanos now)
{
    rail *r = &set->rails[index];
    if (count_is_before(r->peer_asked, frame->asked)) {
        nanos delay = nanos_min(set->plan.rail_timeout / 8, ANSWER_DELAY_MAX);
        r->peer_asked = frame->asked;
        r->answer_at = nanos_min(r->answer_at, now + delay);
    }
    /* An answer on one rail and none on another would make the other look dead. */
    if (frame->flags & FRAME_URGENT)
        rail_set_answer_now(set, now);
    if (count_is_before(r->answered, frame->answered)) {
        r->answered = frame->answered;
        rail_health_on_answer(&r->health, now, r->answered == r->asked);
        publish(set, index);
    }

    for (int i = 0; i < set->plan.count; i++) {
        if (i != index)
            rail_health_on_witness(&set->rails[i].health, now);
        follow_retirement(set, i, frame, now);
    }
}

/* ---- Time passes ---- */

static void dial(rail_set *set, int index)
{
    rail *r = &set->rails[index];
    uint32_t epoch = (r->epoch > r->dialled ? r->epoch : r->dialled) + 1;
    epoch += !is_own_epoch(set, epoch);
    r->dialled = epoch;
    rail_call call = {.epoch = epoch, .after_loss = r->health.loss != LOSS_NONE};
    set->plan.host.dial(set->plan.host.arg, index, call, rail_health_patience(&r->health));
}

static void take_pulse(rail *r, nanos now)
{
    wire_pulse pulse = r->wire->transport->pulse(r->wire);
    rail_health_on_pulse(&r->health, now, pulse.progress != r->progress, pulse.is_stuck);
    r->progress = pulse.progress;
}

static void ask_others(rail_set *set, int index)
{
    for (int i = 0; i < set->plan.count; i++) {
        if (i != index && set->rails[i].asked == set->rails[i].answered)
            rail_set_ask(set, i, true);
    }
}

static void give_up(rail_set *set, int index, nanos now)
{
    if (set->rails[index].health.phase == RAIL_PROVING) {
        rail_set_lose(set, index, now, false, "no answer on a new connection");
        return;
    }
    char reason[64];
    snprintf(reason, sizeof reason, "no acknowledgement for %s",
             clock_describe(set->plan.rail_timeout).text);
    rail_set_lose(set, index, now, true, reason);
}

static void take_step(rail_set *set, int index, rail_step step, nanos now)
{
    rail *r = &set->rails[index];
    switch (step) {
    case STEP_NONE:
        break;
    case STEP_DIAL:
        dial(set, index);
        break;
    case STEP_TAKE_PULSE:
        take_pulse(r, now);
        break;
    case STEP_ASK_AGAIN:
        rail_set_ask(set, index, true);
        break;
    case STEP_ASK_OTHERS:
        ask_others(set, index);
        break;
    case STEP_GIVE_UP:
        give_up(set, index, now);
        break;
    case STEP_REPORT_LOSS:
        counter_add(&set->plan.counters[index].failovers, 1);
        report(set, index, NEWS_LOST, r->reason);
        break;
    case STEP_REPORT_RETURN:
        report(set, index, NEWS_RETURNED, "");
        break;
    }
}

void rail_set_tend(rail_set *set, nanos now)
{
    for (int i = 0; i < set->plan.count; i++) {
        rail *r = &set->rails[i];
        while (!set->peer_has_left && now >= rail_health_alarm(&r->health, is_last(set, i))) {
            rail_step step = rail_health_step(&r->health, now, is_last(set, i));
            publish(set, i);
            take_step(set, i, step, now);
        }
        retire_wires(set, r);
    }
}

nanos rail_set_alarm(const rail_set *set, nanos now)
{
    nanos alarm = NANOS_NEVER;
    for (int i = 0; i < set->plan.count; i++) {
        const rail *r = &set->rails[i];
        if (!set->peer_has_left)
            alarm = nanos_min(alarm, rail_health_alarm(&r->health, is_last(set, i)));
        if (r->answer_at > now)
            alarm = nanos_min(alarm, r->answer_at);
    }
    return alarm;
}
