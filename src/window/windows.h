/* A communicator's windows, as a part of its engine: delivers what peers put, runs host puts and
 * waits, serves the kernels' ring, and tells kernels of a halt. It never calls CUDA. */
#pragma once

#include "window/ring.h"

typedef struct windows windows;

/* The scope reclaims it, and with it the windows that are left. */
belay_status windows_new(abort_scope *scope, engine *engine, const roster *group, ledger *ledger,
                         links *links, windows **made);
/* Add it to the engine before the ledger. */
engine_part *windows_part(windows *set);

/* ---- With the engine lock held ---- */

/* Gives the handle its number and its `live`, at which peers' notes can arrive from now on. */
belay_status windows_add(windows *set, belay_window *handle);
/* Sends this rank's note of that round to every peer. One window at a time. */
void windows_tell(windows *set, window *self, int round, const window_note *note);
/* A bit for each peer that has not been told, or has not been heard in that round. */
uint64_t windows_awaited(const windows *set, const window *self, int round);
/* The peers that have left, and whose last messages have had time to come. */
uint64_t windows_left(const windows *set);
/* Lets peers' puts in. A device window brings the communicator's ring, which is the same for all.
 */
void windows_open(windows *set, window *self, const ring *for_kernels);
/* Is a posted put or wait on it still pending? */
bool windows_is_busy(const windows *set, const window *self);
/* Peers' puts are dropped from now on, and the caller must free it. */
void windows_remove(windows *set, window *self);

/* ---- Any thread ---- */

/* Kernels get BELAY_ERR_STALE from this window, or from all. */
void windows_close(window *self);
void windows_close_all(windows *set);
/* Have the links been given all that kernels have put? */
bool windows_are_flushed(const windows *set);
/* On a worker, after windows_remove. */
void windows_free(windows *set, window *self);
