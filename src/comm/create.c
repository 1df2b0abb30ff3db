/* belay_comm_create: reads the options, and has the control loop build an assembly. */
#include <stdio.h>

#include "comm/assembly.h"
#include "comm/call.h"
#include "util/refusal.h"
#include "util/thread.h"

static belay_status create(const settings *settings, const belay_opts *opts, belay_comm **made,
                           belay_token *token)
{
    assembly *parts = NULL;
    belay_status status = assembly_new(settings, opts, &parts, token);
    if (!parts)
        return status;

    log_set_level(settings->log);
    belay_comm *comm = parts->comm;
    nanos timeout = call_timeout(opts, settings->init_timeout);
    rendezvous_plan *plan = &parts->building.plan;
    *plan = (rendezvous_plan){.scope = &comm->scope,
                              .rank = settings->rank,
                              .size = settings->size,
                              .point = settings->point,
                              .turn = rendezvous_take_turn(),
                              .key = settings->key,
                              .timeout = timeout,
                              .deadline = clock_now() + timeout};
    snprintf(plan->host, sizeof plan->host, "%s", settings->host);

    /* Before anything runs: a callback may read the caller's variable. */
    *made = comm;
    loop_call(LOOP_CONTROL, &parts->building.start);
    comm_publish(comm);
    return BELAY_IN_PROGRESS;
}

static belay_status check_and_create(const belay_config *config, belay_comm **comm,
                                     const belay_opts *given, belay_token *token)
{
    if (!comm)
        return refuse(BELAY_ERR_INVALID, "comm is NULL");
    *comm = NULL;

    belay_opts opts;
    settings settings;
    belay_status status = call_read_opts(given, 0, &opts);
    if (status == BELAY_OK)
        status = settings_resolve(config, &settings);
    return status == BELAY_OK ? create(&settings, &opts, comm, token) : status;
}

belay_status belay_comm_create(const belay_config *config, belay_comm **comm,
                               const belay_opts *opts, belay_token *token)
{
    belay_token issued = 0;
    int before = thread_forbid_cancel();
    belay_status status = check_and_create(config, comm, opts, &issued);
    thread_restore_cancel(before);
    return call_return(status, issued, token);
}
