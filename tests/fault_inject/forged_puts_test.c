/* A sender that is wrong about a window, so that only the receiver's own check is left. */
#include "harness/window.h"
#include "window/window.h"

#define BYTES ((size_t)1000)

static const struct forgery {
    size_t bytes;
    size_t offset;
    int signal;
} forgeries[] = {{BYTES + 1, 0, 0}, {1, BYTES, 0}, {8, (size_t)1 << 40, -1}, {8, 0, 1}};

static void put_what_does_not_fit(job_rank *self)
{
    buffer source = pattern_buffer(self, 2 * BYTES, 1);
    for (const struct forgery *put = forgeries; put < forgeries + 4; put++) {
        rank_renew(self);
        rank_window w = window_open(self, BYTES, 1);
        rank_meet(self);
        if (self->rank == 0) {
            w.handle->live->peers[1].bytes = UINT64_MAX;
            w.handle->view.signals = 2;
            window_put(&w, source.data, put->bytes, 1, put->offset, put->signal);
        }
        expect_contains(expect_failure(self, BELAY_ERR_INTERNAL, 0)->message, "does not fit");
        expect_window_zero(&w, 0, BYTES);
    }
    buffer_free(&source);
}

TEST(the_receiver_refuses_a_put_that_does_not_fit)
{
    job_run(&(job_plan){
        .hosts = "ab", .options = "log=off", .creates_itself = true, .run = put_what_does_not_fit});
}
