#include "fault_inject/stalls.h"

#include <unistd.h>

#include "member/channel.h"
#include "member/neighbours.h"

static atomic_int results_before_stall;
static atomic_bool stalls_after_roster;
static atomic_int refused_attempts;
static bool is_refused;

void stall_root_after_telling(int ranks)
{
    results_before_stall = ranks;
}

void stall_after_roster(void)
{
    stalls_after_roster = true;
}

void refuse_calls_for(int attempts)
{
    refused_attempts = attempts;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(channel_send) __real_channel_send, __wrap_channel_send;
__typeof__(neighbours_start) __real_neighbours_start, __wrap_neighbours_start;
__typeof__(switchboard_dial) __real_switchboard_dial, __wrap_switchboard_dial;

void __wrap_channel_send(channel *line, note_kind kind, const void *data, size_t bytes)
{
    __real_channel_send(line, kind, data, bytes);
    /* Without GPUs, only the last meeting has 8 bytes from each rank. */
    if (kind == NOTE_RESULT && bytes == 3 * sizeof(uint64_t) && --results_before_stall == 0)
        usleep(STALL_MS * 1000);
}

belay_status __wrap_neighbours_start(abort_scope *scope, const roster *group, switchboard *board,
                                     const parcel *own, loop_task *done, neighbours **started)
{
    if (stalls_after_roster)
        usleep(STALL_MS * 1000);
    is_refused = refused_attempts-- > 0;
    return __real_neighbours_start(scope, group, board, own, done, started);
}

switchboard_call *__wrap_switchboard_dial(switchboard *board, const call_route *route,
                                          const call_greeting *greeting, nanos timeout,
                                          call_dialled_fn fn, void *arg)
{
    call_route taken = *route;
    taken.board.nonce[0] ^= is_refused;
    return __real_switchboard_dial(board, &taken, greeting, timeout, fn, arg);
}
/* NOLINTEND(bugprone-reserved-identifier) */
