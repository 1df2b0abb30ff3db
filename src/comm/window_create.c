/* belay_window_create and belay_window_attach. An allgather gives the create its one place among
 * the collectives. The rest goes by notes on the windows' own channel: each rank allocates and says
 * whether it could, then maps its neighbours' memory and says whether it could. So all ranks come
 * to the same result, and none puts before the others are ready. */
#include <fcntl.h>
#include <stdlib.h>

#include "comm/call.h"
#include "comm/group.h"
#include "comm/post.h"
#include "comm/window_job.h"
#include "util/fd.h"
#include "util/refusal.h"
#include "util/thread.h"
#include "window/host_window.h"

_Static_assert(GPU_WINDOW_FDS <= PARCEL_FDS, "a parcel has a place for each");

typedef struct ticket {
    uint64_t id;
    uint64_t bytes;
    int32_t signals;
    int32_t is_on_device;
} ticket;

typedef struct creation {
    window_job job;
    window *live;
    nanos timeout;
    belay_token exchange;
    unsigned turn;
    int round;
    atomic_int awaited; /* the rank whose note has not come, or -1 */

    parcel offer;
    neighbours *swap; /* control loop only */
    loop_task start_swap;
    loop_task swapped;
    atomic_bool has_swapped;
    int fetched[RANKS_MAX][GPU_WINDOW_FDS];

    ticket own;
    ticket tickets[RANKS_MAX];
} creation;

static _Atomic(belay_window *) newest_handle;

static creation *creation_of(window_job *job)
{
    return container_of(job, creation, job);
}

static abort_scope *scope_of(const creation *self)
{
    return &self->job.parts->comm->scope;
}

static belay_status health_of(const creation *self)
{
    return comm_check_healthy(self->job.parts->comm);
}

/* ---- Descriptors, on the control loop ---- */

/* Copies, so that a halt can close the swap while the worker is blocked with them. */
static void keep_parcels(loop_task *task)
{
    creation *self = container_of(task, creation, swapped);
    for (int rank = 0; self->swap && rank < self->job.parts->roster.size; rank++) {
        const int *fds = neighbours_parcels(self->swap)[rank].fds;
        for (int i = 0; i < GPU_WINDOW_FDS; i++)
            self->fetched[rank][i] = fd_adopt(fcntl(fds[i], F_DUPFD_CLOEXEC, 0));
    }
    atomic_store(&self->has_swapped, true);
}

static void start_swap(loop_task *task)
{
    creation *self = container_of(task, creation, start_swap);
    assembly *parts = self->job.parts;
    if (!abort_is_halted(scope_of(self)) &&
        neighbours_start(scope_of(self), &parts->roster, parts->board, &self->offer, &self->swapped,
                         &self->swap) != BELAY_OK)
        abort_fail(scope_of(self), BELAY_ERR_SYSTEM, parts->roster.rank,
                   "rank %d cannot create a window: %s", parts->roster.rank, refusal_reason());
}

static void close_swap(creation *self)
{
    neighbours_close(self->swap);
    self->swap = NULL;
}

/* ---- The work ---- */

static belay_status check_tickets(creation *self)
{
    const roster *group = &self->job.parts->roster;
    const ticket *first = &self->tickets[0];
    static const char *const places[] = {"host", "device"};
    for (int rank = 0; rank < group->size; rank++) {
        const ticket *theirs = &self->tickets[rank];
        if (theirs->signals != first->signals || theirs->is_on_device != first->is_on_device)
            abort_fail(scope_of(self), BELAY_ERR_MISMATCH, rank,
                       "%s created a %s window with %d signals, but rank 0 a %s window with %d",
                       roster_describe(group, rank).text, places[theirs->is_on_device != 0],
                       theirs->signals, places[first->is_on_device != 0], first->signals);
        if (rank != group->rank)
            self->live->peers[rank] = (window_peer){.bytes = theirs->bytes, .id = theirs->id};
    }
    return health_of(self);
}

/* The switchboard serves one swap at a time, and all ranks take their creates in one order. */
static bool has_turn(window_job *job)
{
    return abort_is_halted(&job->parts->comm->scope) ||
           atomic_load(&job->parts->window_creates_ended) == creation_of(job)->turn;
}

static bool has_heard_all(window_job *job)
{
    creation *self = creation_of(job);
    const windows *set = job->parts->windows;
    uint64_t awaited = windows_awaited(set, self->live, self->round);
    uint64_t gone = awaited & windows_left(set);
    if (gone)
        abort_fail(scope_of(self), BELAY_ERR_PEER_DEAD, __builtin_ctzll(gone),
                   "%s exited while a window was being created",
                   roster_describe(&job->parts->roster, __builtin_ctzll(gone)).text);
    atomic_store(&self->awaited, awaited ? __builtin_ctzll(awaited) : -1);
    return !awaited || abort_is_halted(scope_of(self));
}

static belay_status compare_notes(creation *self, int round, window_note note, belay_status own)
{
    assembly *parts = self->job.parts;
    if (own != BELAY_OK)
        log_line(LOG_WARN, "rank %d cannot create a window of %llu bytes: %s", parts->roster.rank,
                 self->job.window->view.bytes, refusal_reason());
    note.is_ok = own == BELAY_OK;
    self->round = round;
    engine_lock(&parts->comm->engine);
    if (note.is_ok && round == WINDOW_ROUNDS - 1)
        windows_open(parts->windows, self->live,
                     self->own.is_on_device ? gpu_window_ring(parts->gpu) : NULL);
    windows_tell(parts->windows, self->live, round, &note);
    engine_unlock(&parts->comm->engine);
    engine_wake(&parts->comm->engine);

    window_job_await(&self->job, has_heard_all);
    belay_status status = health_of(self);
    for (int rank = 0; rank < parts->roster.size && status == BELAY_OK; rank++)
        status = self->live->notes[round][rank].is_ok ? BELAY_OK : BELAY_ERR_NO_MEMORY;
    return status;
}

static belay_status allocate(creation *self)
{
    window_note note = {0};
    belay_status own = self->own.is_on_device
                           ? gpu_window_allocate(self->live, &note, self->offer.fds)
                           : host_window_allocate(self->live, self->offer.fds);
    return compare_notes(self, 0, note, own);
}

static bool has_swapped(window_job *job)
{
    return atomic_load(&creation_of(job)->has_swapped) || abort_is_halted(&job->parts->comm->scope);
}

static belay_status map(creation *self)
{
    loop_call(LOOP_CONTROL, &self->start_swap);
    window_job_await(&self->job, has_swapped);
    belay_status own = health_of(self);
    if (own != BELAY_OK)
        return own;

    if (self->own.is_on_device)
        own = gpu_window_map(self->live, (const int(*)[GPU_WINDOW_FDS])self->fetched);
    for (int rank = 0; rank < self->live->size && !self->own.is_on_device; rank++)
        if (self->fetched[rank][0] >= 0)
            host_window_map(self->live, rank, self->fetched[rank][0]);
    return compare_notes(self, 1, (window_note){0}, own);
}

static belay_status work(window_job *job)
{
    creation *self = creation_of(job);
    belay_status status = token_wait(self->exchange, NANOS_NEVER);
    if (status == BELAY_OK)
        status = check_tickets(self);
    if (status == BELAY_OK) {
        window_job_await(job, has_turn);
        window_job_set_deadline(job, clock_now() + self->timeout);
        status = health_of(self);
    }
    if (status == BELAY_OK)
        status = allocate(self);
    if (status == BELAY_OK)
        status = map(self);
    if (status != BELAY_OK)
        window_job_discard(job, self->live);
    return status;
}

/* ---- The token ---- */

static void end_token(window_job *job, belay_status status)
{
    close_swap(creation_of(job));
    if (job->request)
        atomic_store(&job->window->state, status == BELAY_OK ? WINDOW_READY : WINDOW_UNMADE);
    window_job_end_token(job, status);
}

static void on_halt(window_job *job)
{
    end_token(job, health_of(creation_of(job)));
}

static void on_deadline(window_job *job)
{
    creation *self = creation_of(job);
    const roster *group = &job->parts->roster;
    int late = atomic_load(&self->awaited);
    late = late < 0 ? group->rank : late;
    abort_fail(scope_of(self), BELAY_ERR_TIMEOUT, late,
               "the create of a window timed out after %s: %s has not set up its memory",
               clock_describe(self->timeout).text, roster_describe(group, late).text);
}

static bool is_quiet(abort_part *part)
{
    return !container_of(part, window_job, stopper)->request;
}

static void finish(window_job *job)
{
    creation *self = creation_of(job);
    loop_cancel(LOOP_CONTROL, &self->swapped);
    close_swap(self);
    for (int i = 0; i < GPU_WINDOW_FDS; i++) {
        fd_close(&self->offer.fds[i]);
        for (int rank = 0; rank < RANKS_MAX; rank++)
            fd_close(&self->fetched[rank][i]);
    }
    atomic_fetch_add(&job->parts->window_creates_ended, 1);
    end_token(job, job->outcome);
    free(self);
}

static const window_job_kind creating = {work, on_halt, on_deadline, finish, is_quiet};

/* ---- The call ---- */

typedef struct window_arguments {
    bool is_attached;
    void *memory;
    size_t bytes;
    int signals;
} window_arguments;

static belay_status add_window(creation *self, const window_arguments *given)
{
    assembly *parts = self->job.parts;
    belay_window *handle = self->job.window;
    engine_lock(&parts->comm->engine);
    belay_status status = windows_add(parts->windows, handle);
    engine_unlock(&parts->comm->engine);
    self->live = handle->live;
    if (status != BELAY_OK || !handle->is_on_device)
        return status;
    return gpu_window_new(parts->gpu, self->live, given->is_attached ? given->memory : NULL);
}

static belay_status post_exchange(creation *self)
{
    const belay_window *handle = self->job.window;
    self->own =
        (ticket){self->live->id, handle->view.bytes, handle->view.signals, handle->is_on_device};
    int64_t timeout_ms = self->timeout >= NANOS_NEVER ? BELAY_FOREVER : self->timeout / MILLISECOND;
    return post_host_allgather(handle->comm, ERRAND_WINDOW_CREATE, &self->own, self->tickets,
                               sizeof self->own, BELAY_OPTS(.timeout_ms = timeout_ms),
                               &self->exchange);
}

static void start(creation *self)
{
    belay_window *handle = self->job.window;
    handle->older = atomic_load(&newest_handle);
    while (!atomic_compare_exchange_weak(&newest_handle, &handle->older, handle))
        continue;

    self->turn = atomic_fetch_add(&self->job.parts->window_creates, 1);
    self->awaited = -1;
    self->start_swap.run = start_swap;
    self->swapped.run = keep_parcels;
    for (int i = 0; i < PARCEL_FDS; i++)
        self->offer.fds[i] = -1;
    for (int rank = 0; rank < RANKS_MAX; rank++)
        for (int i = 0; i < GPU_WINDOW_FDS; i++)
            self->fetched[rank][i] = -1;
    window_job_start(&self->job);
}

static belay_status create(belay_comm *comm, const window_arguments *given, const belay_opts *opts,
                           belay_window **made, belay_token *token)
{
    creation *self = calloc(1, sizeof *self);
    belay_window *handle = malloc(sizeof *handle);
    request *request = self && handle ? request_new(opts, NULL, &comm->bell, token) : NULL;
    if (!request) {
        free(self);
        free(handle);
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a window");
    }
    *handle = (belay_window){.comm = comm,
                             .is_on_device = given->is_attached || opts->flags & BELAY_ON_STREAM,
                             .view = {.bytes = given->bytes,
                                      .rank = comm->rank,
                                      .size = comm->size,
                                      .signals = given->signals}};
    self->job = (window_job){&creating, comm->assembly, handle, request, .deadline = NANOS_NEVER};
    self->timeout = call_timeout(opts, comm->op_timeout);

    belay_status status = add_window(self, given);
    if (status == BELAY_OK)
        status = post_exchange(self);
    if (status == BELAY_IN_PROGRESS) {
        /* Before anything runs: a callback may read the caller's variable. */
        *made = handle;
        start(self);
        return status;
    }
    if (self->live)
        window_job_discard(&self->job, self->live);
    request_withdraw(request);
    free(handle);
    free(self);
    return status;
}

static belay_status check_and_create(belay_comm *comm, const window_arguments *given,
                                     const belay_opts *given_opts, belay_window **made,
                                     belay_token *token)
{
    if (given->bytes > PTRDIFF_MAX)
        return refuse(BELAY_ERR_INVALID, "bytes: %zu is more than any memory", given->bytes);
    if (given->signals < 0 || given->signals > BELAY_MAX_SIGNALS)
        return refuse(BELAY_ERR_INVALID, "signals: %d is not from 0 to %d", given->signals,
                      BELAY_MAX_SIGNALS);
    if (given->is_attached && !given->memory)
        return refuse(BELAY_ERR_INVALID, "memory is NULL");
    /* It would overtake the group's collectives. */
    if (group_of_this_thread())
        return refuse(BELAY_ERR_INVALID, "a window cannot be created in a group; end that first");

    belay_opts opts;
    belay_status status = call_read_opts(given_opts, BELAY_ON_STREAM, &opts);
    if (status == BELAY_OK)
        status = comm_check_created(comm);
    if (status == BELAY_OK)
        status = post_check_comm(comm, given->is_attached || opts.flags & BELAY_ON_STREAM);
    return status == BELAY_OK ? create(comm, given, &opts, made, token) : status;
}

static belay_status call(belay_comm *comm, const window_arguments *given, belay_window **window,
                         const belay_opts *opts, belay_token *token)
{
    if (!window)
        return call_return(refuse(BELAY_ERR_INVALID, "window is NULL"), 0, token);
    *window = NULL;

    belay_token issued = 0;
    belay_status status = comm_enter(comm);
    if (status == BELAY_OK) {
        int before = thread_forbid_cancel();
        status = check_and_create(comm, given, opts, window, &issued);
        if (status != BELAY_IN_PROGRESS)
            comm_leave(comm);
        thread_restore_cancel(before);
    }
    return call_return(status, issued, token);
}

belay_status belay_window_create(belay_comm *comm, size_t bytes, int signals, belay_window **window,
                                 const belay_opts *opts, belay_token *token)
{
    return call(comm, &(window_arguments){false, NULL, bytes, signals}, window, opts, token);
}

belay_status belay_window_attach(belay_comm *comm, void *memory, size_t bytes, int signals,
                                 belay_window **window, const belay_opts *opts, belay_token *token)
{
    return call(comm, &(window_arguments){true, memory, bytes, signals}, window, opts, token);
}
