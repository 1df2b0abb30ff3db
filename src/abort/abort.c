#include "abort/abort.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/feed.h"
#include "util/log.h"

void abort_init(abort_scope *scope)
{
    *scope = (abort_scope){.lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&scope->parts);
}

void abort_add(abort_scope *scope, abort_part *part)
{
    pthread_mutex_lock(&scope->lock);
    list_append(&scope->parts, &part->node);
    if (abort_is_halted(scope) && part->halt)
        part->halt(part, abort_failure(scope));
    pthread_mutex_unlock(&scope->lock);
}

void abort_remove(abort_scope *scope, abort_part *part)
{
    pthread_mutex_lock(&scope->lock);
    list_remove(&part->node);
    pthread_mutex_unlock(&scope->lock);
}

static void halt_parts(abort_scope *scope)
{
    atomic_store(&scope->halted, true);
    list_each (node, &scope->parts) {
        abort_part *part = container_of(node, abort_part, node);
        if (part->halt)
            part->halt(part, abort_failure(scope));
    }
}

bool abort_fail(abort_scope *scope, belay_status cause, int rank, const char *format, ...)
{
    pthread_mutex_lock(&scope->lock);
    bool is_first = !abort_is_halted(scope);
    if (is_first) {
        va_list args;
        va_start(args, format);
        vsnprintf(scope->message, sizeof scope->message, format, args);
        va_end(args);
        log_clean(scope->message);
        scope->record =
            (belay_failure){cause, rank, atomic_load(&scope->first_unfinished), scope->message};
        /* The record comes first: whoever sees a part stopped, such as a stream that has moved on,
         * must find the failure. */
        atomic_store(&scope->failure, &scope->record);
        halt_parts(scope);
        if (!atomic_load(&scope->is_tentative))
            feed_line("failed %d %s", cause, scope->message);
    }
    pthread_mutex_unlock(&scope->lock);
    return is_first;
}

void abort_close(abort_scope *scope)
{
    pthread_mutex_lock(&scope->lock);
    if (!abort_is_halted(scope))
        halt_parts(scope);
    pthread_mutex_unlock(&scope->lock);
}

/* The parts may still be reading the first record, so the second is a new one. */
static void overrule(abort_scope *scope, const belay_failure *last)
{
    belay_failure *record = malloc(sizeof *record + FAILURE_MESSAGE_MAX);
    if (!record)
        return;
    char *message = (char *)(record + 1);
    snprintf(message, FAILURE_MESSAGE_MAX, "%s", last->message);
    log_clean(message);
    *record = (belay_failure){last->cause, last->rank, 0, message};
    atomic_store(&scope->failure, record);
}

bool abort_settle(abort_scope *scope, const belay_failure *last)
{
    pthread_mutex_lock(&scope->lock);
    bool was_tentative = atomic_load(&scope->is_tentative);
    if (was_tentative && last && abort_is_halted(scope))
        overrule(scope, last);
    atomic_store(&scope->is_tentative, false);
    pthread_mutex_unlock(&scope->lock);
    return was_tentative;
}

void abort_retry(abort_scope *scope)
{
    pthread_mutex_lock(&scope->lock);
    if (atomic_load(&scope->is_tentative)) {
        atomic_store(&scope->failure, NULL);
        atomic_store(&scope->halted, false);
    }
    pthread_mutex_unlock(&scope->lock);
}

bool abort_is_quiet(abort_scope *scope)
{
    pthread_mutex_lock(&scope->lock);
    bool is_quiet = abort_is_halted(scope);
    list_each (node, &scope->parts) {
        abort_part *part = container_of(node, abort_part, node);
        is_quiet = is_quiet && (!part->is_quiet || part->is_quiet(part));
    }
    pthread_mutex_unlock(&scope->lock);
    return is_quiet;
}

static abort_part *take_last(abort_scope *scope)
{
    abort_part *part = NULL;
    pthread_mutex_lock(&scope->lock);
    if (!list_is_empty(&scope->parts)) {
        part = container_of(scope->parts.previous, abort_part, node);
        list_remove(&part->node);
    }
    pthread_mutex_unlock(&scope->lock);
    return part;
}

void abort_reclaim(abort_scope *scope)
{
    for (abort_part *part = take_last(scope); part; part = take_last(scope))
        if (part->reclaim)
            part->reclaim(part);
}
