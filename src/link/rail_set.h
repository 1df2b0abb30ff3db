/* The rails to one peer and the wires on them: which wire is current, which are retired, what has
 * been asked and answered on each, and the steps that rail_health calls for. It has no clock, and
 * does I/O only through wires and its host. Owned by the holder of the engine lock.
 *
 * Either end may dial. A dial has a higher epoch than any that its end has seen, odd at one end and
 * even at the other, and both ends keep the wire with the highest. */
#pragma once

#include "link/counter.h"
#include "link/frame.h"
#include "link/rail_health.h"

typedef struct rail_call {
    uint32_t epoch;
    bool after_loss;
} rail_call;

typedef enum rail_news {
    NEWS_ERROR, /* an attempt or a wire failed; not worth telling the user by itself */
    NEWS_LOST,
    NEWS_RETURNED
} rail_news;

/* None of these may call back into the link. */
typedef struct link_host {
    /* It takes the place of the rail's earlier dial, and ends in rail_set_adopt, if the wire is
     * still wanted, or rail_set_dial_failed. */
    void (*dial)(void *arg, int rail, rail_call call, nanos patience);
    void (*report)(void *arg, int rail, rail_news news, const char *reason);
    /* Something that no other wire would cure. */
    void (*fail)(void *arg, belay_status cause, const char *reason);
    void *arg;
} link_host;

typedef struct rail_set_plan {
    link_host host;
    nanos rail_timeout;
    bool is_higher_rank;
    int count;
    unsigned verbs_rails;    /* bits */
    rail_counters *counters; /* one per rail */
} rail_set_plan;

typedef struct rail {
    rail_health health;
    wire *wire;
    list_node closing; /* wires, oldest first */
    uint32_t epoch;    /* the wire's; no dial up to it will be adopted */
    uint32_t dialled;  /* the epoch of this end's latest dial */
    uint32_t retired;
    uint32_t peer_retired; /* the last that closed a wire, or confirmed that one was closed */
    char reason[96];       /* why it was last lost */

    uint32_t asked;
    uint32_t answered;
    uint32_t peer_asked;
    bool must_ask;
    bool is_urgent;
    nanos answer_at; /* NANOS_NEVER if no answer is owed */
    uint64_t progress;
} rail;

typedef struct rail_set {
    rail_set_plan plan;
    bool peer_has_left;
    unsigned up; /* bits */
    rail rails[RAILS_MAX];
} rail_set;

void rail_set_init(rail_set *set, const rail_set_plan *plan);

bool rail_set_wants(const rail_set *set, int index, rail_call call);
void rail_set_adopt(rail_set *set, int index, rail_call call, wire *fresh, nanos now);
void rail_set_dial_failed(rail_set *set, int index, rail_call call, int error, nanos now);
/* is_certain: it is known to be the rail's fault, and not the peer's end. */
void rail_set_lose(rail_set *set, int index, nanos now, bool is_certain, const char *reason);
void rail_set_note_nic_up(rail_set *set, int index, nanos now);

/* Bits: the rails that data should take now. */
unsigned rail_set_carriers(const rail_set *set);
/* Makes the next frame on that rail ask for an answer, and has one sent if need be. */
void rail_set_ask(rail_set *set, int index, bool is_urgent);
/* The answers that are owed wait no longer. */
void rail_set_answer_now(rail_set *set, nanos now);
/* Is a frame due on that rail, with or without a chunk? */
bool rail_set_must_speak(const rail_set *set, int index, nanos now);
/* Fills in the rails' part of the frame, and sends it. False if the wire has no room. */
bool rail_set_send(rail_set *set, int index, link_frame *frame, const void *payload, nanos now);
/* Takes in the rails' part of a frame. That may close any wire, also the one that it came on. */
void rail_set_hear(rail_set *set, int index, const link_frame *frame, nanos now);

/* Takes the steps that are due. Read the wires first. */
void rail_set_tend(rail_set *set, nanos now);
/* When that is next needed. Frames that are due are left out: they wait for room, not for time. */
nanos rail_set_alarm(const rail_set *set, nanos now);

/* Closes every wire. After it, only rail_set_reap may be called. */
void rail_set_stop(rail_set *set);
/* Frees the wires that have finished closing; true if none is left closing. */
bool rail_set_reap(rail_set *set);
