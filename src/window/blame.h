/* Fails a communicator over a put or a wait, and says why. Any thread. */
#pragma once

#include <belay/device_layout.h>

#include "window/window.h"

/* `wait` has the count that is wanted. */
void blame_late_signal(abort_scope *scope, const roster *group, const op_signature *wait,
                       uint64_t count, nanos timeout);
void blame_sender_left(abort_scope *scope, const roster *group, const op_signature *wait,
                       uint64_t count);
/* `peer` is the rank that does not take the data, or -1. */
void blame_late_put(abort_scope *scope, const roster *group, const posted_op *put, int peer);
void blame_not_started(abort_scope *scope, const roster *group, const posted_op *op);
/* The report may be any bytes. `stalled` is the rank that the ring waits for, or -1. */
void blame_for_kernel(abort_scope *scope, const roster *group, const belay_report *report,
                      int stalled);
