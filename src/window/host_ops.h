/* Runs the puts and waits of host windows. With the engine lock held. */
#pragma once

#include "window/message.h"

typedef struct host_ops {
    abort_scope *scope;
    const roster *group;
    ledger *ledger;
    links *links;
    size_t done[RANKS_MAX]; /* of the oldest put to each peer */
} host_ops;

/* Each returns whether it moved something. `left` are the peers that will send nothing more. */
bool host_ops_put(host_ops *self, nanos now);
bool host_ops_wait(host_ops *self, uint64_t left, nanos now);
