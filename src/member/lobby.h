/* Where joiners wait at a member. It belongs to the process: the communicators with one secret and
 * name share it, so its port and its guests outlast shrink and grow. Control loop only. */
#pragma once

#include "member/membership.h"
#include "progress/loop.h"

typedef struct lobby lobby;

/* One communicator's share in it. All zero: none. */
typedef struct lobby_hold {
    lobby *hall;
    struct root *first_root; /* or NULL */
} lobby_hold;

typedef struct lobby_plan {
    secret_key key;
    const char *name;
    uint16_t root_port;  /* of the job's first root if this rank serves it, or 0 */
    bool wants_own_port; /* if it has no root */
    int first_port;
    int last_port;
    nanos peer_timeout;
    bool needs_device; /* a joiner without one would take the GPU from all */
} lobby_plan;

/* What a joiner says in its greeting. */
enum {
    GREETING_NAME,
    GREETING_HAS_DEVICE
};
uint64_t lobby_name_word(const char *name);

/* A lobby that finds no port free listens nowhere, which is no failure. */
belay_status lobby_enter(const lobby_plan *plan, lobby_hold *held);
/* Harmless if it holds none. */
void lobby_leave(lobby_hold *held);

/* What a member tells the others of its lobby, in a word. */
uint64_t lobby_sign(const lobby_hold *held);
/* 0 if it listens nowhere. */
static inline uint16_t lobby_sign_port(uint64_t sign)
{
    return (uint16_t)sign;
}
/* Ranks in one process have one lobby. */
static inline bool lobby_is_shared(uint64_t sign, uint64_t other)
{
    return sign >> 16 == other >> 16;
}

/* For a root: takes a connection with the purpose CALL_JOIN. */
void lobby_welcome(const secret_key *key, int fd, const call_greeting *greeting);

/* A shut lobby sends joiners away, to try other members; all but those that are invited. */
void lobby_set_shut(lobby *hall, bool is_shut);

int lobby_count_waiting(const lobby *hall);
/* Invites the joiner that has waited longest; false if there is none. `host` stands for the grow,
 * and is handed to the control loop if that joiner is lost. */
bool lobby_invite(lobby *hall, const invitation *card, loop_task *host);
int lobby_count_invited(const lobby *hall, const loop_task *host);
/* Tells those that were invited whether they are in, or must wait again. */
void lobby_conclude(lobby *hall, const loop_task *host, bool are_admitted);
