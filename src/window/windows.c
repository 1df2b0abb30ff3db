#include "window/windows.h"

#include <stdlib.h>
#include <string.h>

#include "util/refusal.h"
#include "window/blame.h"
#include "window/host_ops.h"

#define PASS_BYTES ((size_t)1 << 20)
#define MESSAGE_COST ((size_t)8 << 10)
/* A kernel's store wakes no one, so the loop polls: soon after any work, then ever more slowly. */
#define POLL_MIN (50 * MICROSECOND)
#define POLL_MAX MILLISECOND
#define CLOCK_STEP (250 * MICROSECOND)
/* A peer flushes before its goodbye, but that may arrive ahead of the data. */
#define LEAVING_GRACE (500 * MILLISECOND)
/* Whatever holds the stream up may be overdue too, and has the better reason. */
#define UNSTARTED_GRACE (60 * MILLISECOND)
#define QUIET_AFTER (BELAY_LEASE_NANOS + 100 * MICROSECOND)

struct windows {
    host_ops ops;
    engine *engine;
    engine_part part;
    abort_part stopper;

    /* For the halt, which takes no lock. What the statuses point to is never freed. */
    atomic_int verdict;
    _Atomic nanos halted_at;
    _Atomic(belay_device_board *) board;
    _Atomic(int *) statuses[BELAY_MAX_WINDOWS];

    atomic_int device_windows; /* also those whose kernels have yet to leave */

    window *slots[BELAY_MAX_WINDOWS];
    uint32_t created;
    ring ring;
    unsigned turn;
    uint64_t owes_flushed; /* a bit for each peer */
    uint64_t leaving;
    nanos leaving_since;
    uint64_t left;

    window *telling;
    int round;
    uint64_t untold;
};

static size_t slot_of(uint64_t id)
{
    return id % BELAY_MAX_WINDOWS;
}

static uint64_t all_peers(const windows *set)
{
    const roster *group = set->ops.group;
    return (UINT64_MAX >> (64 - group->size)) & ~(UINT64_C(1) << group->rank);
}

/* ---- Telling kernels ---- */

static void set_status(int *word, belay_status status)
{
    int before = BELAY_OK;
    while (word && before != BELAY_ERR_STALE &&
           !__atomic_compare_exchange_n(word, &before, status, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST))
        continue;
}

static void set_all(windows *set, belay_status status)
{
    for (size_t slot = 0; slot < BELAY_MAX_WINDOWS; slot++)
        set_status(atomic_load(&set->statuses[slot]), status);
}

static void stop_kernels(windows *set)
{
    belay_status verdict = atomic_load(&set->verdict);
    belay_device_board *board = atomic_load(&set->board);
    if (verdict == BELAY_OK || !board)
        return;
    __atomic_store_n(&board->is_halted, 1, __ATOMIC_SEQ_CST);
    set_all(set, verdict);
    atomic_store(&set->halted_at, clock_raw());
}

void windows_close(window *self)
{
    set_status(self->status, BELAY_ERR_STALE);
}

void windows_close_all(windows *set)
{
    set_all(set, BELAY_ERR_STALE);
}

bool windows_are_flushed(const windows *set)
{
    const belay_device_board *board = atomic_load(&set->board);
    return !board || ring_is_empty(board);
}

/* ---- The table ---- */

belay_status windows_add(windows *set, belay_window *handle)
{
    size_t slot = 0;
    while (slot < BELAY_MAX_WINDOWS && set->slots[slot])
        slot++;
    if (slot == BELAY_MAX_WINDOWS)
        return refuse(BELAY_ERR_NO_MEMORY, "a communicator can have %d windows at a time",
                      BELAY_MAX_WINDOWS);

    const belay_device_window *view = &handle->view;
    window *made = calloc(1, sizeof *made);
    uint64_t *promised =
        calloc(window_counter_count(view->signals, view->size) + 1, sizeof(uint64_t));
    if (!made || !promised) {
        free(made);
        free(promised);
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a window");
    }
    handle->number = set->created++;
    handle->live = set->slots[slot] = made;
    made->handle = handle;
    made->id = (uint64_t)handle->number * BELAY_MAX_WINDOWS + slot;
    made->size = view->size;
    made->peers[view->rank] = (window_peer){.bytes = view->bytes, .id = made->id};
    made->promised = promised;
    return BELAY_OK;
}

void windows_tell(windows *set, window *self, int round, const window_note *note)
{
    self->notes[round][set->ops.group->rank] = *note;
    set->telling = self;
    set->round = round;
    set->untold = all_peers(set);
}

uint64_t windows_awaited(const windows *set, const window *self, int round)
{
    return set->untold | (all_peers(set) & ~self->heard[round]);
}

uint64_t windows_left(const windows *set)
{
    return set->left;
}

void windows_open(windows *set, window *self, const ring *for_kernels)
{
    self->is_open = true;
    if (!for_kernels)
        return;
    if (!set->ring.board)
        set->ring = *for_kernels;
    set->device_windows++;
    /* The halt sets the verdict and then reads these; one of the two sees the other. */
    atomic_store(&set->board, set->ring.board);
    atomic_store(&set->statuses[slot_of(self->id)], self->status);
    stop_kernels(set);
}

bool windows_is_busy(const windows *set, const window *self)
{
    const ledger *book = set->ops.ledger;
    for (ledger_queue queue = QUEUE_PUTS; queue <= QUEUE_UNDER_WAY; queue++)
        for (const posted_op *op = ledger_head(book, queue); op; op = ledger_next(book, op))
            if (op->target.window == self->handle)
                return true;
    return false;
}

void windows_remove(windows *set, window *self)
{
    set->slots[slot_of(self->id)] = NULL;
    atomic_store(&set->statuses[slot_of(self->id)], NULL);
    if (set->telling == self)
        set->untold = 0;
}

void windows_free(windows *set, window *self)
{
    windows_close(self);
    if (self->release)
        self->release(self);
    set->device_windows -= self->is_open && self->status;
    free(self->promised);
    free(self);
}

/* ---- Passes ---- */

static bool take_message(windows *set, int peer, const link_chunk *chunk)
{
    window_message message;
    memcpy(&message, &chunk->label, sizeof message);
    window *target = set->slots[slot_of(message.window)];
    if (message.kind == MESSAGE_FLUSH)
        set->owes_flushed |= UINT64_C(1) << peer;
    else if (message.kind == MESSAGE_FLUSHED)
        set->ring.unanswered &= ~(UINT64_C(1) << peer);
    else if (target && target->id == message.window)
        return message_apply(target, peer, &message, chunk->data, chunk->bytes);
    return true;
}

/* Each pass starts at another peer, so that the limit starves none. */
static bool receive(windows *set)
{
    const host_ops *ops = &set->ops;
    unsigned size = (unsigned)ops->group->size;
    unsigned turn = set->turn++ % size;
    size_t spent = 0;
    for (unsigned i = 0; i < size; i++) {
        int peer = (int)((turn + i) % size);
        link_chunk chunk;
        while (peer != ops->group->rank && spent < PASS_BYTES &&
               links_peek(ops->links, peer, CHANNEL_WINDOW, &chunk)) {
            if (!take_message(set, peer, &chunk)) {
                abort_fail(ops->scope, BELAY_ERR_INTERNAL, peer,
                           "rank %d sent a put that does not fit the window of rank %d", peer,
                           ops->group->rank);
                return false;
            }
            links_release(ops->links, peer, CHANNEL_WINDOW);
            spent += chunk.bytes + MESSAGE_COST;
        }
    }
    return spent > 0;
}

static bool send_notes(windows *set)
{
    uint64_t before = set->untold;
    for (uint64_t rest = before; rest; rest &= rest - 1) {
        int peer = __builtin_ctzll(rest);
        const window *self = set->telling;
        window_message message = {self->peers[peer].id, 0, set->round, MESSAGE_NOTE};
        if (message_send(set->ops.links, peer, &message,
                         &self->notes[set->round][set->ops.group->rank], sizeof(window_note)))
            set->untold &= ~(UINT64_C(1) << peer);
    }
    return set->untold != before;
}

static void follow_leavers(windows *set, bool has_received, nanos now)
{
    uint64_t leaving = links_left(set->ops.links);
    if (leaving != set->leaving)
        set->leaving_since = now;
    set->leaving = leaving;
    if (!has_received && now - set->leaving_since >= LEAVING_GRACE)
        set->left = leaving;
}

static bool serve_kernels(windows *set, nanos now)
{
    const host_ops *ops = &set->ops;
    belay_device_board *board = set->ring.board;
    if (now - (nanos)board->now >= CLOCK_STEP)
        __atomic_store_n(&board->now, (uint64_t)now, __ATOMIC_RELAXED);
    /* Release: after the last signals of those peers. */
    if (board->left != set->left)
        __atomic_store_n(&board->left, set->left, __ATOMIC_RELEASE);

    bool moved = set->ring.is_used && ring_forward(&set->ring, ops->scope, ops->links, ops->group);
    if (__atomic_load_n(&board->report.kind, __ATOMIC_ACQUIRE)) {
        const belay_report report = board->report;
        blame_for_kernel(ops->scope, ops->group, &report, ring_waiting_for(&set->ring));
    }

    /* The GPU's tracker has judged the waits. */
    const posted_op *running = ledger_head(ops->ledger, QUEUE_UNDER_WAY);
    if (running && running->signature.kind == OP_PUT &&
        now >= ledger_deadline(ops->ledger, running))
        blame_late_put(ops->scope, ops->group, running, ring_waiting_for(&set->ring));
    const posted_op *queued = ledger_head(ops->ledger, QUEUE_UNSTARTED);
    if (queued && now - UNSTARTED_GRACE >= ledger_deadline(ops->ledger, queued))
        blame_not_started(ops->scope, ops->group, queued);
    return moved;
}

/* Once there has been a window: peers may put into it for ever, and must not be held up. */
static bool poll_windows(engine_part *part, nanos now)
{
    windows *set = container_of(part, windows, part);
    if (!set->created || abort_is_halted(set->ops.scope))
        return false;

    bool moved = receive(set);
    follow_leavers(set, moved, now);
    moved |= send_notes(set);
    moved |= message_spread(set->ops.links, &set->owes_flushed, MESSAGE_FLUSHED);
    moved |= host_ops_put(&set->ops, now);
    moved |= host_ops_wait(&set->ops, set->left, now);
    return (set->ring.board && serve_kernels(set, now)) || moved;
}

static nanos next_poll(engine_part *part, nanos now)
{
    windows *set = container_of(part, windows, part);
    if (!set->created || abort_is_halted(set->ops.scope))
        return NANOS_NEVER;
    if (!set->device_windows)
        return set->left != set->leaving ? set->leaving_since + LEAVING_GRACE : NANOS_NEVER;

    nanos delay = nanos_max((now - atomic_load(&set->engine->active_at)) / 4, POLL_MIN);
    return set->ring.is_used && delay < POLL_MAX ? now + delay : (now / POLL_MAX + 1) * POLL_MAX;
}

/* ---- The way down ---- */

static void halt(abort_part *part, const belay_failure *failure)
{
    windows *set = container_of(part, windows, stopper);
    atomic_store(&set->verdict, failure ? failure->cause : BELAY_ERR_STALE);
    stop_kernels(set);
}

static bool is_quiet(abort_part *part)
{
    windows *set = container_of(part, windows, stopper);
    nanos halted_at = atomic_load(&set->halted_at);
    return !atomic_load(&set->board) || (halted_at && clock_raw() - halted_at >= QUIET_AFTER);
}

static void reclaim(abort_part *part)
{
    windows *set = container_of(part, windows, stopper);
    windows_close_all(set);
    for (size_t slot = 0; slot < BELAY_MAX_WINDOWS; slot++)
        if (set->slots[slot])
            windows_free(set, set->slots[slot]);
    free(set);
}

belay_status windows_new(abort_scope *scope, engine *engine, const roster *group, ledger *ledger,
                         links *links, windows **made)
{
    windows *set = calloc(1, sizeof *set);
    if (!set)
        return refuse_errno("allocate the table of windows");
    set->ops = (host_ops){.scope = scope, .group = group, .ledger = ledger, .links = links};
    set->engine = engine;
    set->part = (engine_part){.poll = poll_windows, .rest = next_poll};
    set->stopper = (abort_part){.halt = halt, .is_quiet = is_quiet, .reclaim = reclaim};
    abort_add(scope, &set->stopper);
    *made = set;
    return BELAY_OK;
}

engine_part *windows_part(windows *set)
{
    return &set->part;
}
