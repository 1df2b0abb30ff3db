#include "window/blame.h"

#include <inttypes.h>
#include <stdio.h>

void blame_late_signal(abort_scope *scope, const roster *group, const op_signature *wait,
                       uint64_t count, nanos timeout)
{
    abort_fail(scope, BELAY_ERR_TIMEOUT, wait->root,
               "a wait timed out after %s at rank %d: in window %u, signal %d of %s stands at "
               "%" PRIu64 ", and the wait is for %" PRIu64,
               clock_describe(timeout).text, group->rank, signature_window(wait),
               signature_signal(wait), roster_describe(group, wait->root).text, count, wait->count);
}

void blame_sender_left(abort_scope *scope, const roster *group, const op_signature *wait,
                       uint64_t count)
{
    abort_fail(scope, BELAY_ERR_PEER_DEAD, wait->root,
               "%s destroyed the communicator or exited while rank %d waited for it: in window %u, "
               "its signal %d stands at %" PRIu64 ", and the wait is for %" PRIu64,
               roster_describe(group, wait->root).text, group->rank, signature_window(wait),
               signature_signal(wait), count, wait->count);
}

static void blame_stalled(abort_scope *scope, const roster *group, const char *what, nanos timeout,
                          int peer)
{
    bool is_known = peer >= 0 && peer < group->size;
    abort_fail(scope, BELAY_ERR_TIMEOUT, is_known ? peer : -1,
               "%s timed out after %s at rank %d: %s%s", what, clock_describe(timeout).text,
               group->rank, is_known ? roster_describe(group, peer).text : "it is still running",
               is_known ? " has not taken the data" : "");
}

void blame_late_put(abort_scope *scope, const roster *group, const posted_op *put, int peer)
{
    blame_stalled(scope, group, signature_name(&put->signature, put->number).text, put->timeout,
                  peer);
}

void blame_not_started(abort_scope *scope, const roster *group, const posted_op *op)
{
    abort_fail(scope, BELAY_ERR_TIMEOUT, group->rank,
               "%s timed out after %s: at %s, it has not started: the stream is busy with earlier "
               "work",
               signature_name(&op->signature, op->number).text, clock_describe(op->timeout).text,
               roster_describe(group, group->rank).text);
}

static void blame_for_argument(abort_scope *scope, const roster *group, const belay_report *report)
{
    char what[160] = "made a call that Belay does not know";
    if (report->kind == BELAY_REPORT_BAD_PEER)
        (void)snprintf(what, sizeof what, "named peer %d, which is no rank of a group of %llu",
                       report->peer, report->limit);
    else if (report->kind == BELAY_REPORT_BAD_SIGNAL)
        (void)snprintf(what, sizeof what, "named signal %d, but the window has %llu",
                       report->signal, report->limit);
    else if (report->kind == BELAY_REPORT_BAD_RANGE)
        (void)snprintf(what, sizeof what,
                       "put %llu bytes at offset %llu, outside the %llu bytes that rank %d has",
                       report->wanted, report->found, report->limit, report->peer);
    else if (report->kind == BELAY_REPORT_NO_SOURCE)
        (void)snprintf(what, sizeof what, "put %llu bytes from NULL", report->wanted);
    abort_fail(scope, BELAY_ERR_DEVICE, group->rank, "in window %u, a kernel of %s %s",
               report->window, roster_describe(group, group->rank).text, what);
}

void blame_for_kernel(abort_scope *scope, const roster *group, const belay_report *report,
                      int stalled)
{
    bool has_peer = report->peer >= 0 && report->peer < group->size;
    nanos timeout = (nanos)report->limit;
    op_signature wait = {.count = report->wanted,
                         .number = signature_place(report->window, report->signal),
                         .root = has_peer ? (uint32_t)report->peer : 0};
    if (report->kind == BELAY_REPORT_LATE_SIGNAL && has_peer)
        blame_late_signal(scope, group, &wait, report->found, timeout);
    else if (report->kind == BELAY_REPORT_SENDER_LEFT && has_peer)
        blame_sender_left(scope, group, &wait, report->found);
    else if (report->kind == BELAY_REPORT_FULL_RING)
        blame_stalled(scope, group, "a kernel's wait for room in the proxy's ring", timeout,
                      stalled);
    else if (report->kind == BELAY_REPORT_LATE_FLUSH)
        blame_stalled(scope, group, "a kernel's flush", timeout, stalled);
    else
        blame_for_argument(scope, group, report);
}
