/* The graph over which ranks watch each other, and what one rank has learnt over it.
 *
 * A rank's founding contacts are those 1, 2, 4, ... places away on the ring of ranks. When ranks
 * go, it also takes up the nearest that remains on either side, so the graph stays in one piece.
 * No I/O and no clock of its own. One thread. */
#pragma once

#include "link/roster.h"
#include "watchdog/note.h"

/* The detector's effects. None may call back into it. */
typedef struct detector_port {
    /* By every connection to that peer; lost if there is none. */
    void (*send)(void *arg, int peer, const note *note);
    /* Keep a connection to that peer, or stop dialling it. */
    void (*watch)(void *arg, int peer, bool is_wanted);
    void (*left)(void *arg, int rank);
    void (*nic)(void *arg, int rank, int nic, bool is_up);
    /* The peer is stalled in an operation that it describes thus. */
    void (*compare)(void *arg, int peer, uint64_t number, const op_signature *signature);
    /* What this rank has posted as that collective; false if it has not, or too long ago. */
    bool (*recall)(void *arg, uint64_t number, op_signature *signature);
    void *arg;
} detector_port;

/* A picture of this rank's ledger. */
typedef struct workload {
    /* Collectives. */
    uint64_t posted;
    uint64_t finished;
    bool has_head[COLLECTIVE_QUEUES];
    ledger_view heads[COLLECTIVE_QUEUES];
    /* The heads of the other queues that have one: a replay, sends and receives. These three stay
     * valid until the next picture. */
    const ledger_view *others;
    int other_count;
    const tally *transfers_posted; /* both are NULL if there has been none */
    const tally *transfers_finished;
} workload;

typedef enum presence {
    PRESENT,
    MISSING, /* its door is shut, and no goodbye has come */
    LEFT
} presence;

/* What is known of any rank. All zero until there is news of it. */
typedef struct rumour {
    presence presence;
    int doubter;
    uint64_t finished; /* once it has gone: it took no part in this operation or later ones */
    nanos gone_at;
    uint64_t nics_serial;
    uint64_t nics_down;
    uint64_t doubt_serial;
    nanos doubted_at;
    nanos doubted_since; /* the first of the present run of doubts */
    uint64_t alive_serial;
    nanos alive_at;
    uint64_t inquiry_serial;
    uint64_t reply_serial;
    tally *transfers; /* of its long goodbye, or NULL */
} rumour;

/* A rank that this one talks to directly. */
typedef struct contact {
    int rank;
    bool is_founding;
    bool is_heard;
    nanos heard_at; /* or when the watch began */
    nanos beat_at;  /* when it is owed the next heartbeat */
    uint64_t handover_serial;
    uint64_t receipt_serial;
    uint64_t survey_serial;
} contact;

typedef struct gossip {
    const roster *roster;
    detector_port port;
    nanos peer_timeout;
    workload work;
    rumour *rumours; /* per rank */
    contact *contacts;
    int contact_count;
    uint64_t news; /* counts the lasting notes that this rank has learnt */
    bool is_leaving;
    bool has_verdict;
    nanos verdict_at;
    note verdict;
} gossip;

/* Starts to watch the founding contacts. False if memory is short. */
bool gossip_init(gossip *gossip, const roster *roster, const detector_port *port, nanos now);
void gossip_free(gossip *gossip);

/* Finds the contact, or makes it. */
contact *gossip_contact(gossip *gossip, int rank, nanos now);
/* Marks a rank as gone, and closes the ring around it. */
void gossip_lose(gossip *gossip, int rank, presence presence, nanos now);

void gossip_send(const gossip *gossip, int peer, const note *note);
/* To every contact but `except`, which may be -1. */
void gossip_spread(const gossip *gossip, const note *note, int except);
/* To one rank, by way of every contact that is nearer to it. */
void gossip_route(const gossip *gossip, int to, const note *note);
/* Says every lasting note again. */
void gossip_repeat(const gossip *gossip, int peer);

/* These take a note from a peer, or from this rank with `from` -1, and pass it on if it is new. */
void gossip_take_verdict(gossip *gossip, int from, const note *note, nanos now);
void gossip_take_nics(gossip *gossip, int from, const note *note);

/* Reaches a verdict, unless there is one. */
void gossip_blame(gossip *gossip, nanos now, belay_status cause, int rank, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

typedef struct work_text {
    char text[sizeof(signature_text) + 8];
} work_text;

/* " during allreduce #17", or nothing if this rank is idle. */
work_text gossip_during(const gossip *gossip);

static inline bool gossip_is_present(const gossip *gossip, int rank)
{
    return gossip->rumours[rank].presence == PRESENT;
}

/* A rank that is leaving passes verdicts on, but reaches none: its peers no longer owe it a word.
 */
static inline bool gossip_may_judge(const gossip *gossip)
{
    return !gossip->has_verdict && !gossip->is_leaving;
}
