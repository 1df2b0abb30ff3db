/* Where the ranks meet: a "host:port", or a unique id. Any thread. */
#pragma once

#include <belay.h>

#include "transport/address.h"

#define ROOT_HOST_MAX 256
#define ROOT_ADDRESSES_MAX 12

typedef struct meeting_point {
    char root[280]; /* "host:port"; empty with a unique id, or for a group of one */
    bool has_id;
    belay_unique_id id;
    bool is_id_of_rank_0; /* as in a split; otherwise its maker may be any rank, or none */
} meeting_point;

typedef struct root_location {
    char host[ROOT_HOST_MAX]; /* empty for a unique id */
    board_address board;      /* the nonce is zero but for a unique id */
    int count;
    ip_address addresses[ROOT_ADDRESSES_MAX]; /* those in a unique id */
} root_location;

/* Reads "node7:29400", "10.0.0.1:29400" or "[fd00::1]:29400". */
belay_status root_parse(const char *text, root_location *location);

/* A joiner's root is a list of those, with commas or space between. */
bool root_list_is_empty(const char *list);
/* Reads the first of a list that is not empty, and moves on past it, also if it is refused. */
belay_status root_list_take(const char **list, root_location *location);

/* Opens a root in this process. The id holds the addresses of the interfaces that `rails` allows.
 * Given a key, the root asks for that instead of the id's own, and the id may travel in the open.
 */
belay_status unique_id_make(const secret_key *key, const char *rails, int first_port, int last_port,
                            belay_unique_id *id);
/* The same for a list of NICs that is at hand, so that it cannot block. */
belay_status unique_id_make_on(const secret_key *key, const nic_list *nics, int first_port,
                               int last_port, belay_unique_id *id);
/* On the control loop: closes the root of an id that no rank will use. */
void unique_id_discard(const belay_unique_id *id);
/* Refuses bytes that are no id, or a damaged one. */
belay_status unique_id_parse(const belay_unique_id *id, root_location *location, secret_key *key);
