/* belay_comm_join. The joiner waits in the lobby of any one member, and builds its communicator
 * when that member passes on an invitation. It is in only once the member says that the job has
 * committed to it: on its own word, it could end up the last of a group that the others had given
 * up. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm/attempt.h"
#include "comm/call.h"
#include "member/canvass.h"
#include "member/channel.h"
#include "member/timer.h"
#include "util/refusal.h"
#include "util/thread.h"

typedef enum join_phase {
    PHASE_NEW,
    PHASE_WARMING,
    PHASE_WAITING,
    PHASE_BUILDING,
    PHASE_CLEARING
} join_phase;

typedef struct join {
    belay_comm *comm;
    settings options;
    nanos timeout;
    nanos deadline;
    join_phase phase;
    timer step;
    loop_task warmed;
    canvass *search;

    channel *line; /* to a member */
    nanos heard_at;
    nanos silence_max;
    bool is_invited; /* by a card that has not been taken up */
    bool is_welcome; /* the attempt under way has not been called off */
    bool is_admitted;
    invitation card;
} join;

/* ---- The member ---- */

static void hang_up(void *arg)
{
    join *job = arg;
    channel_close(job->line);
    job->line = NULL;
    job->is_invited = false;
    job->is_welcome &= job->is_admitted;
    if (!job->is_admitted)
        canvass_again(job->search);
    timer_poke(&job->step);
}

static void on_note(void *arg, note_kind kind, const void *data, size_t bytes)
{
    join *job = arg;
    failure_note refusal;
    nanos theirs = 0;
    job->heard_at = clock_now();
    timer_poke(&job->step);
    if (kind == NOTE_ROLL_CALL && bytes == sizeof theirs) {
        memcpy(&theirs, data, bytes);
        job->silence_max = nanos_max(job->silence_max, nanos_min(theirs, NANOS_NEVER));
        channel_send(job->line, NOTE_HERE, NULL, 0);
    } else if (kind == NOTE_INVITATION && invitation_read(data, bytes, &job->card)) {
        job->is_invited = true;
    } else if (kind == NOTE_CALL_AGAIN) {
        job->is_invited = job->is_welcome = false;
    } else if (kind == NOTE_ADMITTED && job->is_welcome) {
        job->is_admitted = true;
    } else if (kind == NOTE_FAILURE && note_read_failure(data, bytes, &refusal)) {
        attempt_fail(job->comm, refusal.cause, -1, "join was refused: %s", refusal.message);
    } else {
        hang_up(job);
    }
}

static void on_reached(void *arg, int fd, int error)
{
    join *job = arg;
    if (fd < 0) {
        attempt_fail(job->comm, BELAY_ERR_MISMATCH, -1, "join was refused: %s",
                     error == EACCES
                         ? "the members have another secret; give it the job's BELAY_SECRET"
                         : "the members run another version of Belay");
        return;
    }
    job->line = channel_open(fd, &(channel_plan){sizeof(invitation), 0, on_note, hang_up, job});
    job->heard_at = clock_now();
    job->silence_max = job->options.peer_timeout;
    if (!job->line)
        canvass_again(job->search);
    timer_poke(&job->step);
}

static void start_search(join *job)
{
    const settings *options = &job->options;
    canvass_plan plan = {.roots = options->roots,
                         .members_file = options->members_file,
                         .key = options->key,
                         .greeting.purpose = CALL_JOIN,
                         .fn = on_reached,
                         .arg = job};
    plan.greeting.word[GREETING_NAME] = lobby_name_word(options->name);
    plan.greeting.word[GREETING_HAS_DEVICE] = options->device != NO_DEVICE;
    job->phase = PHASE_WAITING;
    job->search = canvass_start(&plan);
    if (!job->search)
        attempt_fail(job->comm, BELAY_ERR_SYSTEM, -1, "join failed: out of memory");
}

/* ---- The GPU ---- */

/* A new process takes seconds to set CUDA up, which the job should not have to wait for. */
static void warm_on_worker(void *arg)
{
    join *job = arg;
    belay_status status = gpu_prepare(job->options.device);
    if (status != BELAY_OK)
        attempt_fail(job->comm, status > BELAY_ERR_TIMEOUT ? BELAY_ERR_SYSTEM : status, -1,
                     "join failed: %s", refusal_reason());
    loop_call(LOOP_CONTROL, &job->warmed);
}

static void after_warming(loop_task *task)
{
    join *job = container_of(task, join, warmed);
    start_search(job);
    timer_poke(&job->step);
}

static void begin(join *job)
{
    job->phase = PHASE_WARMING;
    if (job->options.device == NO_DEVICE || !thread_start("belay-join", warm_on_worker, job))
        start_search(job);
}

/* ---- Building ---- */

static void watch_building(join *job)
{
    belay_comm *comm = job->comm;
    const belay_failure *own_fault = attempt_own_fault(comm);
    bool is_built = attempt_is_built(comm);
    if (is_built && job->is_admitted) {
        attempt_commit(comm);
    } else if (own_fault) {
        attempt_fail(comm, own_fault->cause, -1, "join failed: %s", own_fault->message);
    } else if (!job->is_welcome || (job->is_admitted && abort_is_halted(&comm->scope))) {
        job->phase = PHASE_CLEARING;
        attempt_clear(comm);
        if (job->is_admitted) {
            job->is_admitted = false;
            hang_up(job);
        }
    }
}

static void time_out(const join *job)
{
    char reason[FAILURE_MESSAGE_MAX] = "a member knows of it, but no grow has admitted it";
    if (!job->line)
        snprintf(reason, sizeof reason, "cannot reach a member at %.200s: %s",
                 job->options.roots[0] ? job->options.roots : job->options.members_file,
                 job->search ? canvass_trouble(job->search) : "the GPU is not set up yet");
    attempt_fail(job->comm, BELAY_ERR_TIMEOUT, -1, "join timed out after %s: %s",
                 clock_describe(job->timeout).text, reason);
}

static void advance(join *job)
{
    if (job->phase == PHASE_NEW)
        begin(job);
    if (job->phase == PHASE_CLEARING && !attempt_is_clearing(job->comm))
        job->phase = PHASE_WAITING;
    if (job->phase == PHASE_WAITING && job->is_invited) {
        job->phase = PHASE_BUILDING;
        job->is_invited = false;
        job->is_welcome = true;
        attempt_start(job->comm, &job->card.group, (int)job->card.rank, &job->card.id,
                      job->card.timeout);
    }
    if (job->phase == PHASE_BUILDING)
        watch_building(job);
}

static void step(loop_task *task)
{
    join *job = container_of(task, join, step.task);
    nanos now = clock_now();
    if (job->line && now - job->heard_at >= job->silence_max && !channel_poll(job->line))
        hang_up(job);
    if (!attempt_is_settled(job->comm))
        advance(job);
    if (!attempt_is_settled(job->comm) && now >= job->deadline)
        time_out(job);

    if (!attempt_is_settled(job->comm)) {
        nanos silent_at = job->line ? job->heard_at + job->silence_max : NANOS_NEVER;
        timer_set(&job->step, nanos_min(job->deadline, silent_at));
    } else if (job->phase != PHASE_WARMING) {
        attempt_let_go(job->comm);
        channel_close(job->line);
        canvass_free(job->search);
        timer_cancel(&job->step);
        free(job);
    }
}

/* ---- The calls ---- */

static belay_status start_join(const belay_config *config, belay_comm **comm,
                               const belay_opts *given, belay_token *token)
{
    if (!comm)
        return refuse(BELAY_ERR_INVALID, "comm is NULL");
    *comm = NULL;
    belay_opts opts;
    belay_status status = call_read_opts(given, 0, &opts);
    if (status != BELAY_OK)
        return status;
    join *job = calloc(1, sizeof *job);
    if (!job)
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a join");

    status = settings_resolve_joiner(config, &job->options);
    if (status == BELAY_OK)
        status = attempt_new(&job->options, &opts, &job->step.task, &job->comm, token);
    if (status != BELAY_OK) {
        free(job);
        return status;
    }

    log_set_level(job->options.log);
    job->timeout = call_timeout(&opts, job->options.init_timeout);
    job->deadline = clock_now() + job->timeout;
    job->warmed.run = after_warming;
    belay_comm *made = job->comm;
    *comm = made;
    timer_init(&job->step, step);
    timer_poke(&job->step);
    comm_publish(made);
    return BELAY_IN_PROGRESS;
}

belay_status belay_comm_join(const belay_config *config, belay_comm **comm, const belay_opts *opts,
                             belay_token *token)
{
    belay_token issued = 0;
    int before = thread_forbid_cancel();
    belay_status status = start_join(config, comm, opts, &issued);
    thread_restore_cancel(before);
    return call_return(status, issued, token);
}

int belay_should_join(const belay_config *config)
{
    char value[8];
    return belay_config_get(config, "join", value, sizeof value) == BELAY_OK &&
           strcmp(value, "on") == 0;
}
