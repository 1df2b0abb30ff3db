#include "comm/halt.h"

#include "comm/family.h"

void halt_announce(assembly *parts)
{
    belay_comm *comm = parts->comm;
    listeners_tell_failure(&comm->listeners, abort_failure(&comm->scope));
    token_bell_ring(&comm->bell);
    loop_call(LOOP_CONTROL, &parts->halting.after);
}

static void halt(abort_part *part, const belay_failure *failure)
{
    (void)failure;
    assembly *parts = container_of(part, assembly, halting.part);
    belay_comm *comm = parts->comm;
    engine_wake(&comm->engine);
    if (abort_final_failure(&comm->scope))
        halt_announce(parts);
    else
        loop_call(LOOP_CONTROL, &parts->halting.after);
}

static void after_halt(loop_task *task)
{
    assembly *parts = container_of(task, assembly, halting.after);
    if (atomic_load(&parts->comm->scope.is_tentative)) {
        loop_call(LOOP_CONTROL, parts->maker);
        return;
    }
    const belay_failure *failure = abort_failure(&parts->comm->scope);
    const char *name = parts->settings.name;
    if (failure && !parts->has_announced_failure) {
        parts->has_announced_failure = true;
        observer_note_failure(parts);
        bool is_own_wish =
            failure->cause == BELAY_ERR_ABORTED && failure->rank == parts->comm->rank;
        log_line(is_own_wish ? LOG_INFO : LOG_ERROR, "%s%s%s: %s", comm_describe(parts->comm).text,
                 name[0] ? " of " : "", name, failure->message);
        family_spread(parts->comm);
    }
    spread_begin(parts);
    assembly_end_token(parts, failure ? failure->cause : BELAY_ERR_ABORTED);
}

static bool is_quiet(abort_part *part)
{
    assembly *parts = container_of(part, assembly, halting.part);
    if (parts->spreading.may_hold)
        return false;
    return !atomic_load(&parts->request) || atomic_load(&parts->comm->scope.is_tentative);
}

void halt_release_stream(const assembly *parts)
{
    if (parts->gpu && parts->settings.on_failure == ON_FAILURE_HOLD)
        gpu_release_stream(parts->gpu);
}

void halt_prepare(assembly *parts)
{
    parts->halting =
        (halting){.part = {.halt = halt, .is_quiet = is_quiet}, .after.run = after_halt};
    abort_add(&parts->comm->scope, &parts->halting.part);
}
