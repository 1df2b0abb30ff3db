/* Makes a communicator visible to `belay status` and `belay trace`: keeps its card, answers calls
 * at its door, tells the journal, and writes a dump if it fails. It never fails the communicator.
 *
 * Control loop only, unless said. */
#pragma once

#include <belay.h>
#include <stdatomic.h>

#include "progress/loop.h"

struct assembly;

/* Lives in the assembly, zeroed. */
typedef struct observer {
    bool is_open;
    bool has_door;
    atomic_bool has_dump;
    bool is_dump_due;
    struct event dump_timer;
    int card;
    uint64_t id; /* 0 until the ranks have met */
    uint64_t meeting_id;
    nanos created_at;
    nanos ready_at;
    nanos failed_at;
    list_node node;
} observer;

/* As create or an attempt starts, once the rank is known. */
void observer_open(struct assembly *parts);
/* After each of create's stages that runs on the loop. */
void observer_refresh(struct assembly *parts);
/* Just before its token ends OK. */
void observer_note_ready(struct assembly *parts);
/* Does nothing unless there is a final failure that it has not noted yet. */
void observer_note_failure(struct assembly *parts);
/* The same, and starts a dump that has been put off. Before observer_close, and before exit. */
void observer_flush(struct assembly *parts);
/* After the halt, and before the door closes. It may come without observer_open. */
void observer_close(struct assembly *parts);

/* On a worker, so that a program may call _exit once destroy has ended. */
void observer_await_dump(const struct assembly *parts);
/* On the thread that holds the engine lock. */
void observer_note_rail(const struct assembly *parts, const belay_rail_event *event);
