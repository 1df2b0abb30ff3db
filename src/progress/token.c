#include "progress/token.h"

#include <stdlib.h>

#include "progress/callbacks.h"
#include "progress/token_runs.h"
#include "progress/token_table.h"
#include "util/fd.h"
#include "util/refusal.h"

/* Far from the small numbers that an uninitialised variable is likely to hold. */
#define ERROR_TOKENS (UINT64_C(1) << 40)
#define ERROR_TOKEN_COUNT 64

struct request {
    belay_token token; /* 0 if the caller wants none */
    belay_status status;
    bool has_sleeper;
    bool is_hidden; /* it has a token, but nobody was given it */
    bool is_open;   /* a group that may still get members */
    engine *engine;
    token_bell *bell;
    request *group;
    list_node members; /* those that are pending */
    void (*on_done)(belay_status status, void *arg);
    void *arg;
    list_node in_group;
    callback callback;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static token_table table;
static token_runs errors;
static belay_token first_token = ERROR_TOKENS + ERROR_TOKEN_COUNT;
static belay_token next_token = ERROR_TOKENS + ERROR_TOKEN_COUNT;

/* The parent's tokens turn stale. Its table may have been in the middle of a change. */
static void forget_in_child(void)
{
    static token_entry *volatile inherited;
    inherited = table.entries ? table.entries : inherited;
    table = (token_table){0};
    static token_run *volatile inherited_runs;
    inherited_runs = errors.runs ? errors.runs : inherited_runs;
    errors = (token_runs){0};
    first_token = next_token;
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&ended, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* ---- Bells ---- */

static void ring_locked(token_bell *bell)
{
    bell->has_rung = true;
    if (bell->state == BELL_OPEN)
        fd_ring(bell->fd);
}

int token_bell_fd(token_bell *bell)
{
    pthread_mutex_lock(&lock);
    int fd = bell->fd;
    if (bell->state == BELL_CLOSED) {
        fd = refuse(BELAY_ERR_STALE, "the communicator is destroyed");
    } else if (bell->state == BELL_UNMADE && (fd = fd_new_bell()) < 0) {
        fd = refuse_errno("make the communicator's descriptor");
    } else if (bell->state == BELL_UNMADE) {
        bell->fd = fd;
        bell->state = BELL_OPEN;
        if (bell->has_rung)
            fd_ring(fd);
    }
    pthread_mutex_unlock(&lock);
    return fd;
}

void token_bell_ring(token_bell *bell)
{
    pthread_mutex_lock(&lock);
    ring_locked(bell);
    pthread_mutex_unlock(&lock);
}

void token_bell_close(token_bell *bell)
{
    pthread_mutex_lock(&lock);
    if (bell->state == BELL_OPEN)
        fd_close(&bell->fd);
    bell->state = BELL_CLOSED;
    pthread_mutex_unlock(&lock);
}

/* ---- Requests ---- */

static void run_on_done(callback *callback)
{
    request done = *container_of(callback, request, callback);
    free(container_of(callback, request, callback));
    done.on_done(done.status, done.arg);
}

request *request_new(const belay_opts *opts, engine *engine, token_bell *bell, belay_token *token)
{
    request *request = malloc(sizeof *request);
    if (!request)
        return NULL;
    /* Field by field: the compiler clears a whole struct with an instruction that is slow to start.
     */
    request->token = 0;
    request->status = BELAY_OK;
    request->has_sleeper = request->is_hidden = request->is_open = false;
    request->engine = engine;
    request->bell = bell;
    request->group = NULL;
    request->on_done = opts->on_done;
    request->arg = opts->arg;
    request->callback.run = run_on_done;
    list_init(&request->members);
    if (!token)
        return request;

    pthread_mutex_lock(&lock);
    token_entry *entry = token_table_add(&table, next_token);
    if (entry) {
        entry->status = BELAY_IN_PROGRESS;
        entry->request = request;
        request->token = next_token++;
        *token = request->token;
    }
    pthread_mutex_unlock(&lock);

    if (!entry) {
        free(request);
        return NULL;
    }
    return request;
}

/* With the lock held. If memory is short, an error stays in the table. */
static void record_status(const request *request)
{
    if (!request->token)
        return;
    token_entry *entry = token_table_find(&table, request->token);
    if (request->is_hidden)
        token_runs_skip(&errors, request->token);
    if (request->is_hidden || request->status == BELAY_OK ||
        token_runs_add(&errors, request->token, request->status))
        token_table_remove(&table, entry);
    else
        *entry = (token_entry){.token = request->token, .status = request->status};
}

/* With the lock held. Returns the group that ends with it, if any. */
static request *record_end(request *request)
{
    record_status(request);
    if (request->bell)
        ring_locked(request->bell);

    struct request *group = request->group;
    if (!group)
        return NULL;
    list_remove(&request->in_group);
    if (group->status == BELAY_OK)
        group->status = request->status;
    if (group->is_open || !list_is_empty(&group->members))
        request->group = NULL;
    return request->group;
}

/* A group ends under the same lock as its last member, so that one ring of a bell tells of both. */
static void end_and_unlock(request *request)
{
    bool has_sleeper = false;
    for (struct request *each = request; each; each = record_end(each))
        has_sleeper |= each->has_sleeper;
    pthread_mutex_unlock(&lock);

    if (has_sleeper)
        pthread_cond_broadcast(&ended);
    while (request) {
        struct request *group = request->group;
        if (request->on_done)
            callback_queue(&request->callback, CALLBACK_OTHER);
        else
            free(request);
        request = group;
    }
}

void request_end(request *request, belay_status status)
{
    pthread_mutex_lock(&lock);
    request->status = status;
    end_and_unlock(request);
}

void request_withdraw(request *request)
{
    pthread_mutex_lock(&lock);
    request->is_hidden = true;
    record_status(request);
    pthread_mutex_unlock(&lock);
    free(request);
}

/* ---- Groups ---- */

request *request_open_group(request *outer)
{
    belay_token token;
    request *group = request_new(&(belay_opts){0}, NULL, NULL, &token);
    if (!group)
        return NULL;
    group->is_open = true;
    if (outer)
        request_join(outer, group);
    return group;
}

void request_join(request *group, request *member)
{
    pthread_mutex_lock(&lock);
    member->group = group;
    list_append(&group->members, &member->in_group);
    pthread_mutex_unlock(&lock);
}

void request_close_group(request **open, const belay_opts *opts, belay_token *token)
{
    request *group = *open;
    pthread_mutex_lock(&lock);
    *open = group->group;
    group->is_open = false;
    group->is_hidden = !opts;
    if (opts) {
        group->on_done = opts->on_done;
        group->arg = opts->arg;
        *token = group->token;
    }
    if (list_is_empty(&group->members))
        end_and_unlock(group);
    else
        pthread_mutex_unlock(&lock);
}

/* With the lock held. A group's members take turns, since each may have an engine of its own. */
static engine *engine_to_help(request *request)
{
    while (!list_is_empty(&request->members)) {
        list_node *turn = list_take(&request->members);
        list_append(&request->members, turn);
        request = container_of(turn, struct request, in_group);
    }
    return request->engine;
}

/* ---- Looking tokens up ---- */

belay_token token_for_error(belay_status error)
{
    return ERROR_TOKENS + (belay_token)-error;
}

/* With the lock held. Sets *pending only if the token is in progress. */
static belay_status status_of(belay_token token, request **pending)
{
    if (token > ERROR_TOKENS && token < ERROR_TOKENS + ERROR_TOKEN_COUNT)
        return (belay_status)(-(int)(token - ERROR_TOKENS));
    if (token < first_token || token >= next_token)
        return refuse(BELAY_ERR_STALE, "%llu is not a token of this process",
                      (unsigned long long)token);

    const token_entry *entry = token_table_find(&table, token);
    if (!entry)
        return token_runs_find(&errors, token);
    *pending = entry->request;
    return entry->status;
}

belay_status token_look_up(belay_token token, engine **engine)
{
    request *pending = NULL;
    pthread_mutex_lock(&lock);
    belay_status status = status_of(token, &pending);
    *engine = pending ? engine_to_help(pending) : NULL;
    pthread_mutex_unlock(&lock);
    return status;
}

bool token_is_in_group(belay_token token, const request *group)
{
    request *pending = NULL;
    pthread_mutex_lock(&lock);
    status_of(token, &pending);
    while (pending && pending != group)
        pending = pending->group;
    pthread_mutex_unlock(&lock);
    return pending != NULL;
}

static void unlock(void *mutex)
{
    pthread_mutex_unlock(mutex);
}

static belay_status sleep_locked(belay_token token, nanos until)
{
    struct timespec limit = {.tv_sec = until / SECOND, .tv_nsec = until % SECOND};
    for (bool is_late = false;;) {
        request *pending = NULL;
        belay_status status = status_of(token, &pending);
        if (!pending || is_late)
            return status;
        pending->has_sleeper = true;
        is_late = pthread_cond_clockwait(&ended, &lock, CLOCK_MONOTONIC, &limit) != 0;
    }
}

belay_status token_sleep_until(belay_token token, nanos until)
{
    belay_status status;
    pthread_mutex_lock(&lock);
    pthread_cleanup_push(unlock, &lock);
    status = sleep_locked(token, until);
    pthread_cleanup_pop(1);
    return status;
}
