#include "harness/expect.h"

void check_status(const char *file, int line, const char *text, belay_status actual,
                  belay_status expected)
{
    if (actual != expected)
        check_fail(file, line, "%s gave %s, not %s (last refusal: \"%s\")", text,
                   belay_status_name(actual), belay_status_name(expected), belay_last_error());
}

void check_took(const char *file, int line, int64_t start, int64_t ms)
{
    int64_t took = now_ms() - start;
    if (took < ms - 1 || took > ms + SLACK_MS)
        check_fail(file, line, "it took %lld ms, not about %lld", (long long)took, (long long)ms);
}

const belay_failure *check_failure(const char *file, int line, job_rank *self, belay_status cause,
                                   int blamed)
{
    note_place(file, line);
    for (int64_t give_up = now_ms() + PATIENCE_MS; !self->failures; sleep_ms(1))
        if (now_ms() > give_up)
            check_fail(file, line, "the failure callback has not run");

    const belay_failure *failure = belay_comm_failure(self->comm);
    if (failure->cause != cause || (blamed != ANY_RANK && failure->rank != blamed))
        check_fail(file, line, "expected %s, blaming %d", belay_status_name(cause), blamed);
    check_equal(file, line, "the number of failure callbacks", self->failures, 1);
    return failure;
}

static void check_ends_ok(const char *file, int line, const char *what, belay_status posted,
                          belay_token token)
{
    note_place(file, line);
    check_status(file, line, what, posted, BELAY_IN_PROGRESS);
    check_status(file, line, what, belay_wait(token, PATIENCE_MS), BELAY_OK);
}

void check_barrier(const char *file, int line, belay_comm *comm, const belay_opts *opts)
{
    belay_token token = 0;
    belay_status posted = belay_barrier(comm, opts, &token);
    check_ends_ok(file, line, "barrier", posted, token);
}

void check_abort(const char *file, int line, belay_comm *comm)
{
    belay_token token = 0;
    belay_status posted = belay_comm_abort(comm, "the test says so", NULL, &token);
    check_ends_ok(file, line, "abort", posted, token);
}

void check_destroy(const char *file, int line, belay_comm *comm)
{
    belay_token token = 0;
    belay_status posted = belay_comm_destroy(comm, NULL, &token);
    check_ends_ok(file, line, "destroy", posted, token);
}
