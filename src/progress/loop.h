/* The two libevent loops of a process, each on its own thread. The progress loop moves data; the
 * control loop is the watchdog's thread, and also runs rendezvous, dialling and tear-down.
 *
 * Only a loop's thread touches its event_base; other threads hand it a task. Nothing on a loop may
 * block, call CUDA or run user code, and the control loop never takes an engine lock. */
#pragma once

#include <belay.h>
#include <event2/event.h>
#include <event2/event_struct.h>

#include "util/clock.h"
#include "util/list.h"

typedef enum loop_id {
    LOOP_PROGRESS,
    LOOP_CONTROL,
    LOOP_COUNT
} loop_id;

/* Lives in its owner, zeroed but for `run`, so that handing it over cannot fail. */
typedef struct loop_task {
    void (*run)(struct loop_task *task);
    list_node node;
    bool queued;
} loop_task;

/* Starts both loops if they are not running. They then run for the life of the process. */
belay_status loops_start(void);
/* clock_now runs only while someone holds the loops; with no holder they never wake. Any thread. */
void loops_hold(void);
void loops_release(void);
/* On the control loop, for a timer that is going to wake it again that soon anyway: it spares the
 * clock a wake-up of its own. */
void loops_tick_early(nanos next_within);

/* On the control loop, when a message is due in microseconds: it polls for a moment before it
 * sleeps again, since waking takes longer than that. */
void loops_stay_alert(void);

/* Any thread. Tasks run in order; one that is already queued stays queued once. */
void loop_call(loop_id id, loop_task *task);
/* On that loop's thread: takes the task off the queue, if it is on it. */
void loop_cancel(loop_id id, loop_task *task);

/* On that loop's thread. */
struct event_base *loop_base(loop_id id);
