/* The way of one operation from the user's call to its communicator, or into the thread's open
 * group. Any thread. Both return as the API does, and opts and token may be NULL. */
#pragma once

#include "comm/arguments.h"

belay_status post_operation(belay_comm *comm, const op_arguments *given, const belay_opts *opts,
                            belay_token *token);
/* For Belay's own use: `bytes` from each rank, posted at once even if a group is open. */
belay_status post_host_allgather(belay_comm *comm, op_errand errand, const void *send, void *recv,
                                 size_t bytes, const belay_opts *opts, belay_token *token);
/* Refuses a communicator that has failed, or has no GPU for work on a stream. */
belay_status post_check_comm(const belay_comm *comm, bool on_stream);
