/* Makes a communicator visible to `belay status` and `belay trace`: keeps its card, answers calls
 * at its door, tells the journal, and writes a dump if it fails. It never fails the communicator.
 *
 * Control loop only, unless said. */
#pragma once

#include "abort/abort.h"
#include "progress/loop.h"

struct assembly;

/* Lives in the assembly, zeroed. */
typedef struct observer {
    bool is_open;
    bool has_door;
    bool has_noted_failure;
    int card;
    uint64_t id; /* 0 until the ranks have met */
    uint64_t meeting_id;
    nanos created_at;
    nanos ready_at;
    _Atomic nanos failed_at;
    list_node node;
    abort_part abort_part;
    loop_task on_failure;
} observer;

/* As create starts, once the rank is known. */
void observer_open(struct assembly *parts);
/* After each of create's stages that runs on the loop. */
void observer_refresh(struct assembly *parts);
/* After the halt, and before the door closes. It may come without observer_open. */
void observer_close(struct assembly *parts);

/* On the thread that holds the engine lock. */
void observer_note_rail(const struct assembly *parts, const belay_rail_event *event);
