/* Follows a communicator's kernels through their page in pinned memory: ends their tokens, halts
 * them, and tells when they are gone. It calls CUDA only on a worker, to ask whether the context is
 * broken, and nothing waits for the answer. */
#pragma once

#include "gpu/device.h"
#include "gpu/proxy.h"
#include "progress/ledger.h"

typedef struct tracker {
    abort_scope *scope;
    device *device;
    int rank;
    kernel_page *page;
    ledger *ledger;
    proxy *proxy; /* NULL if no peer needs one */
    engine_part engine_part;

    _Atomic uint32_t launched; /* counted when posted, which is just before the launch */
    _Atomic uint32_t retired;
    _Atomic uint32_t flushed; /* launches whose messages the proxy has all sent */
    _Atomic nanos halted_at;
    atomic_bool is_broken;
    atomic_bool is_checking;
    nanos changed_at;
    nanos checked_at;
} tracker;

/* Fills in the rest, once the fields up to `page` are set. */
void tracker_init(tracker *tracker);

/* With the engine lock held. Returns the launch's number. */
uint32_t tracker_add_launch(tracker *tracker, nanos now);
/* The last launch did not reach the stream; the scope has failed. Any thread. */
void tracker_drop_launch(tracker *tracker);

/* The rest: any thread. */
bool tracker_has_finished(const tracker *tracker, uint32_t launch);
void tracker_halt(tracker *tracker);
/* After the halt: no kernel touches the user's buffers any more, though some may still be queued.
 */
bool tracker_is_quiet(const tracker *tracker);
/* No kernel is queued either, so that the page and the staging memory can go. */
bool tracker_is_drained(const tracker *tracker);
/* On a worker: asks CUDA whether the context is broken, and if so fails the scope. */
void tracker_check_health(tracker *tracker);
/* Once the engine has stopped: gives the device back this communicator's share of launches. */
void tracker_retire_all(tracker *tracker);
