/* What the parts of the host executor work with. Constant once made. */
#pragma once

#include "coll/reduce.h"
#include "link/links.h"
#include "progress/ledger.h"

/* Work is counted in bytes read and written. Each buffer or chunk that is touched counts for this
 * many more, so that a long queue of small operations is bounded too. */
#define HOST_TOUCH_COST ((size_t)8 << 10)

typedef struct host {
    abort_scope *scope;
    ledger *ledger;
    links *links;
    int rank;
    int size;
    size_t chunk_best;
    size_t chunk_max;
    reduce_isa isa;
} host;

/* Is it the chunk that is due, with the label and length given? If not, the scope will fail, and
 * the chunk must stay where it is. `own` is what to call this rank's operation. */
bool host_check_chunk(const host *self, const op_signature *own, int peer, const link_chunk *chunk,
                      const chunk_label *due, size_t bytes);
/* Ends the operation OK, unless the scope has halted. */
void host_finish(const host *self, const posted_op *op, nanos now);
