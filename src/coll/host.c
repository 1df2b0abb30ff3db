#include "coll/host.h"

#include <inttypes.h>

bool host_check_chunk(const host *self, const op_signature *own, int peer, const link_chunk *chunk,
                      const chunk_label *due, size_t bytes)
{
    if (!signature_equal(&due->signature, &chunk->label.signature)) {
        signature_fail_mismatch(self->scope, self->rank, own, peer, &chunk->label.signature);
        return false;
    }
    if (chunk->bytes != bytes || chunk->label.tag != due->tag) {
        abort_fail(self->scope, BELAY_ERR_INTERNAL, peer,
                   "in %s, rank %d sent piece %" PRIu64 " of %zu bytes where rank %d expected "
                   "piece %" PRIu64 " of %zu bytes",
                   signature_describe(own).text, peer, chunk->label.tag, chunk->bytes, self->rank,
                   due->tag, bytes);
        return false;
    }
    return true;
}

void host_finish(const host *self, const posted_op *op, nanos now)
{
    /* A halt on another thread takes back the chunks, perhaps while the last was being read. */
    if (!abort_is_halted(self->scope))
        ledger_finish(self->ledger, op, now);
}
