/* Decides when a rail is dialled, given up, reported and trusted again. No I/O and no clock of its
 * own: its owner tells it what happened, then takes the steps that it asks for.
 *
 *     no wire --adopted--> proving --answered--> held --hold-down over--> up
 *        ^--------------------+-------------------+------- lost ----------+
 */
#pragma once

#include <belay.h>
#include <stdbool.h>

#include "util/clock.h"

typedef enum rail_phase {
    RAIL_NO_WIRE,
    RAIL_PROVING,
    RAIL_HELD,
    RAIL_UP
} rail_phase;

/* A wire also breaks when the peer dies or leaves, which is no news about the rail. So a loss is
 * only suspected until the peer shows that it lives, or the watchdog has had time to say no. */
typedef enum rail_loss {
    LOSS_NONE,
    LOSS_SUSPECTED,
    LOSS_CERTAIN,
    LOSS_REPORTED
} rail_loss;

typedef enum rail_step {
    STEP_NONE,
    STEP_DIAL,       /* within rail_health_patience */
    STEP_TAKE_PULSE, /* call rail_health_on_pulse */
    STEP_ASK_AGAIN,  /* ask for an answer on this rail */
    STEP_ASK_OTHERS, /* and on the others */
    STEP_GIVE_UP,    /* close the wire and call rail_health_on_loss */
    STEP_REPORT_LOSS,
    STEP_REPORT_RETURN
} rail_step;

typedef struct rail_timing {
    nanos timeout;
    bool gives_way; /* true at one end, so that two ends that collided do not collide again */
} rail_timing;

typedef struct rail_health {
    rail_timing timing;
    rail_phase phase;
    nanos phase_since;

    bool has_worked;
    bool is_trusted;  /* from going up until a loss, also while its wire is being replaced */
    bool has_carried; /* a chunk has arrived through it since it went up */
    nanos trusted_since;
    rail_loss loss;
    nanos lost_at;
    bool has_returned;
    int flaps; /* losses in a row that came soon after a return */
    nanos nic_up_at;

    bool is_dialling;
    bool was_refused;
    int failures; /* attempts in a row that did not end with the rail up */
    int timeouts;
    nanos attempt_at; /* backoff counts from here */

    nanos silent_since; /* NANOS_NEVER unless an answer is awaited */
    nanos pulse_at;
    bool is_stuck;
    bool has_asked_again;
    bool must_ask;
    nanos first_witness; /* when the peer was heard on another rail while this one was late */
    nanos last_witness;
} rail_health;

void rail_health_init(rail_health *rail, const rail_timing *timing);

void rail_health_on_dial_failed(rail_health *rail, nanos now, int error);
/* after_loss: its dialler had lost the rail, and was not just trying a new wire. The peer's call
 * shows that it lives; this end's does not, since the door of a rank that is leaving still opens.
 */
void rail_health_on_wire(rail_health *rail, nanos now, bool after_loss, bool is_peers_call);
void rail_health_on_ask(rail_health *rail, nanos now);
/* The peer has answered on this rail. Its other frames do not show that it gets this end's. */
void rail_health_on_answer(rail_health *rail, nanos now, bool all_answered);
/* A frame has come on another rail. */
void rail_health_on_witness(rail_health *rail, nanos now);
void rail_health_on_pulse(rail_health *rail, nanos now, bool has_progressed, bool is_stuck);
void rail_health_on_carried(rail_health *rail);
/* The wire is gone. Without a wire, it can still make a suspected loss certain. */
void rail_health_on_loss(rail_health *rail, nanos now, bool is_certain);
/* The peer closed the wire only because it has a newer one: a suspected loss was none. */
void rail_health_on_replaced(rail_health *rail);
void rail_health_on_nic_up(rail_health *rail, nanos now, bool is_last);

/* Call it until it gives STEP_NONE. is_last: no other rail can carry data. */
rail_step rail_health_step(rail_health *rail, nanos now, bool is_last);
/* When there will next be a step, if nothing happens. */
nanos rail_health_alarm(const rail_health *rail, bool is_last);

nanos rail_health_patience(const rail_health *rail);
/* Its first attempts are still under way. */
bool rail_health_is_undecided(const rail_health *rail);
/* As the user sees it: it changes with the reports. */
belay_rail_state rail_health_state(const rail_health *rail);
