/* Assertions about statuses, tokens and failures. Any thread, in a rank or not.
 *
 * Those that wait give up after PATIENCE_MS, which is far beyond any deadline that a test sets. */
#pragma once

#include "harness/device.h"
#include "harness/job.h"

#define PATIENCE_MS (20000 * check_slowdown())
/* What a bound on time allows for a busy machine and the sanitizers. */
#define SLACK_MS 3000

#define HERE __FILE__, __LINE__

#define expect_status(call, status) (note_place(HERE), check_status(HERE, #call, call, status))
#define expect_posted(call) expect_status(call, BELAY_IN_PROGRESS)
/* The call is refused with that status, and belay_last_error contains `part`. */
#define expect_refused(call, status, part)                                                         \
    (expect_status(call, status), expect_contains(belay_last_error(), part))

#define expect_ends(token, status) expect_status(belay_wait(token, PATIENCE_MS), status)
#define expect_ok(token) expect_ends(token, BELAY_OK)
/* The token is still pending after that long. */
#define expect_pending(token, ms) expect_status(belay_wait(token, ms), BELAY_IN_PROGRESS)

#define expect_eventually(condition)                                                               \
    for (int64_t give_up = (note_place(HERE), now_ms() + PATIENCE_MS); !(condition); sleep_ms(1))  \
    (now_ms() < give_up ? (void)0 : fail("waited in vain for %s", #condition))
/* From `start` until now, at least `ms` have passed, and at most SLACK_MS more. */
#define expect_took(start, ms) check_took(HERE, start, ms)

/* Waits for the failure callback of self->comm, and gives the record. */
#define expect_failure(self, cause, blamed) check_failure(HERE, self, cause, blamed)
#define ANY_RANK (-2)
#define expect_healthy(self) expect((self)->failures == 0 && !belay_comm_failure((self)->comm))

/* On a GPU, the rank's stream runs to its end. */
#define expect_stream_drains(self)                                                                 \
    expect_eventually(!(self)->on_gpu || device_stream_is_idle((self)->opts.stream))

/* Each posts, and waits for an OK. */
#define expect_barrier(comm, opts) check_barrier(HERE, comm, opts)
#define expect_abort(comm) check_abort(HERE, comm)
#define expect_destroy(comm) check_destroy(HERE, comm)

void check_status(const char *file, int line, const char *text, belay_status actual,
                  belay_status expected);
void check_took(const char *file, int line, int64_t start, int64_t ms);
const belay_failure *check_failure(const char *file, int line, job_rank *self, belay_status cause,
                                   int blamed);
void check_barrier(const char *file, int line, belay_comm *comm, const belay_opts *opts);
void check_abort(const char *file, int line, belay_comm *comm);
void check_destroy(const char *file, int line, belay_comm *comm);
