#include "drill.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "drill_board.h"
#include "harness/board.h"

/* Ends the case at once if a rank has failed. */
#define await(d, condition) expect_eventually((job_supervise((d)->job), condition))

/* ---- The ranks' stderr: shown as ever, and kept for drill_logged ---- */

static _Noreturn void copy_log(int from, int copy)
{
    char text[4096];
    for (ssize_t length; (length = read(from, text, sizeof text)) > 0;)
        if (write(copy, text, (size_t)length) < 0 || write(STDERR_FILENO, text, (size_t)length) < 0)
            _exit(1);
    _exit(0);
}

static void start_log(drill_board *board, int rank)
{
    drill_seat *seat = &board->seats[rank];
    int ends[2];
    expect(pipe(ends) == 0);
    seat->log_pipe = ends[1];
    seat->log_copy = memfd_create("log", MFD_CLOEXEC);
    expect(seat->log_copy >= 0);

    pid_t copier = fork();
    expect(copier >= 0);
    if (copier == 0) {
        for (int i = 0; i <= rank; i++)
            close(board->seats[i].log_pipe);
        copy_log(ends[0], seat->log_copy);
    }
    seat->log_copier = copier;
    close(ends[0]);
}

int drill_logged(drill *d, int rank, const char *text)
{
    static char log[64 * KiB];
    ssize_t length = pread(d->board->seats[rank].log_copy, log, sizeof log - 1, 0);
    expect(length >= 0);
    log[length] = '\0';
    int count = 0;
    for (const char *at = log; (at = strstr(at, text)); at++)
        count++;
    return count;
}

/* ---- Start ---- */

void drill_skip(const char *reason)
{
    const char *ci = getenv("CI");
    if (ci && strcmp(ci, "true") == 0)
        fail("%s, and CI may not skip this", reason);
    skip(reason);
}

static drill_board *new_board(int size)
{
    drill_board *board =
        mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    expect(board != MAP_FAILED && size <= DRILL_RANKS_MAX);
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    expect(pthread_mutex_init(&board->lock, &shared) == 0);
    pthread_mutexattr_destroy(&shared);
    for (int rank = 0; rank < size; rank++) {
        expect(sem_init(&board->seats[rank].question, 1, 0) == 0);
        start_log(board, rank);
    }
    return board;
}

static void open_network(drill *d)
{
    cluster_plan plan = {.rails = d->plan.rails, .ipv6 = d->plan.ipv6, .decoys = d->plan.decoys};
    for (const char *host = d->plan.hosts; *host; host++)
        if (*host - 'a' >= plan.hosts)
            plan.hosts = *host - 'a' + 1;
    d->network = this_medium.is_rdma ? cluster_open_softroce(&plan) : cluster_open(&plan);
    if (!d->network)
        drill_skip(cluster_problem());

    d->can_slow_rails = true;
    for (int host = 0; host < plan.hosts; host++)
        for (int rail = 0; rail < plan.rails; rail++)
            d->can_slow_rails &= cluster_limit_rate(d->network, (cable){host, rail}, DRILL_RATE);
    if (!d->can_slow_rails)
        printf("note: %s; replays go unchecked\n", cluster_problem());
}

drill *drill_start(const drill_plan *plan)
{
    static drill only;
    static char options[256];
    drill *d = &only;
    *d = (drill){.plan = *plan};
    d->plan.hosts = plan->hosts ? plan->hosts : "ab";
    d->plan.peer_timeout_ms = plan->peer_timeout_ms ? plan->peer_timeout_ms : DRILL_PEER_TIMEOUT_MS;
    d->size = (int)strlen(d->plan.hosts);
    open_network(d);
    d->board = new_board(d->size);

    snprintf(options, sizeof options, "transports=shm,%s rail_timeout=%dms peer_timeout=%dms %s",
             this_medium.is_rdma ? "verbs" : "tcp", this_medium.rail_timeout_ms,
             d->plan.peer_timeout_ms, plan->options ? plan->options : "");
    d->job = job_start(&(job_plan){.hosts = d->plan.hosts,
                                   .on_gpu = this_medium.on_gpu,
                                   .options = options,
                                   .prepare = drill_prepare_rank,
                                   .run = drill_run_rank,
                                   .creates_itself = plan->creates_itself,
                                   .arg = d});
    if (!plan->creates_itself)
        job_await_all(d->job, "started");
    return d;
}

/* ---- Rounds ---- */

void drill_await_rounds(drill *d, int more)
{
    pthread_mutex_lock(&d->board->lock);
    int goal = d->board->rounds_begun + more;
    pthread_mutex_unlock(&d->board->lock);
    for (int rank = 0; rank < d->size; rank++)
        await(d, d->board->seats[rank].rounds_done >= goal);
}

void drill_switch_to(drill *d, drill_work work)
{
    pthread_mutex_lock(&d->board->lock);
    d->board->next_work = work;
    pthread_mutex_unlock(&d->board->lock);
    drill_await_rounds(d, 1);
}

const drill_failure *drill_await_failure(drill *d, int rank)
{
    await(d, d->board->seats[rank].has_failed);
    return &d->board->seats[rank].failure;
}

/* ---- Counters and events ---- */

static const drill_seat *ask(drill *d, int rank)
{
    drill_seat *seat = &d->board->seats[rank];
    int answers = seat->answers;
    expect(sem_post(&seat->question) == 0);
    await(d, seat->answers > answers);
    return seat;
}

static int index_of_rail(drill *d, int rank, int peer, int rail)
{
    const drill_seat *seat = ask(d, rank);
    cluster_text own = drill_rail_name((cable){d->plan.hosts[rank] - 'a', rail});
    cluster_text far = drill_rail_name((cable){d->plan.hosts[peer] - 'a', rail});
    for (int i = 0; i < seat->rail_counts[peer]; i++)
        if (strcmp(seat->rails[peer][i].name, own.text) == 0 &&
            strcmp(seat->rails[peer][i].peer_name, far.text) == 0)
            return i;
    fail("rank %d has no rail from %s to %s", rank, own.text, far.text);
}

belay_rail_stats drill_rail(drill *d, int rank, int peer, int rail)
{
    return d->board->seats[rank].rails[peer][index_of_rail(d, rank, peer, rail)];
}

belay_rail_stats drill_rail_over(drill *d, int rank, int peer, const char *transport)
{
    const drill_seat *seat = ask(d, rank);
    for (int i = 0; i < seat->rail_counts[peer]; i++)
        if (strcmp(seat->rails[peer][i].transport, transport) == 0)
            return seat->rails[peer][i];
    fail("rank %d has no %s rail to rank %d", rank, transport, peer);
}

static int count_events(const drill_seat *seat, int peer, int index, belay_rail_state state)
{
    int count = 0;
    for (int i = 0; i < seat->event_count; i++) {
        const rail_record *event = &seat->events[i];
        count += event->peer == peer && event->rail == index && event->state == state;
    }
    return count;
}

int drill_events(drill *d, int rank, int peer, int rail, belay_rail_state state)
{
    return count_events(&d->board->seats[rank], peer, index_of_rail(d, rank, peer, rail), state);
}

/* ---- Finish ---- */

static bool losses_match_counters(drill *d, int rank)
{
    const drill_seat *seat = ask(d, rank);
    for (int peer = 0; peer < d->size; peer++)
        for (int i = 0; i < seat->rail_counts[peer]; i++)
            if (count_events(seat, peer, i, BELAY_RAIL_DOWN) != (int)seat->rails[peer][i].failovers)
                return false;
    return true;
}

static void expect_events_alternate(const drill_seat *seat)
{
    bool is_down[DRILL_RANKS_MAX][DRILL_RAILS_MAX] = {{false}};
    for (int i = 0; i < seat->event_count; i++) {
        const rail_record *event = &seat->events[i];
        bool *was_down = &is_down[event->peer][event->rail];
        expect_equal(event->state, *was_down ? BELAY_RAIL_UP : BELAY_RAIL_DOWN);
        *was_down = !*was_down;
    }
}

static bool is_logged_as_often_as_told(drill *d, int rank, const char *message)
{
    const drill_seat *seat = &d->board->seats[rank];
    int told = 0;
    for (int i = 0; i < seat->event_count; i++)
        told += strstr(seat->events[i].message, message) != NULL;
    return drill_logged(d, rank, message) == told;
}

static void expect_consistent_reports(drill *d, int rank)
{
    const drill_seat *seat = &d->board->seats[rank];
    expect_eventually(losses_match_counters(d, rank));
    expect_events_alternate(seat);
    for (int i = 0; i < seat->event_count; i++)
        expect_eventually(is_logged_as_often_as_told(d, rank, seat->events[i].message));
}

void drill_finish(drill *d)
{
    drill_board *board = d->board;
    pthread_mutex_lock(&board->lock);
    board->is_ending = true;
    pthread_mutex_unlock(&board->lock);

    if (!d->plan.creates_itself)
        job_await_all(d->job, "idle");
    for (int rank = 0; rank < d->size; rank++)
        if (job_peek(d->job, rank, "idle", &(uint64_t){0}))
            expect_consistent_reports(d, rank);

    board->is_dismissed = true;
    for (int rank = 0; rank < d->size; rank++)
        expect(sem_post(&board->seats[rank].question) == 0);
    job_finish(d->job);

    for (int rank = 0; rank < d->size; rank++) {
        close(board->seats[rank].log_pipe);
        close(board->seats[rank].log_copy);
        expect(waitpid(board->seats[rank].log_copier, NULL, 0) > 0);
    }
    cluster_close(d->network);
    munmap(board, sizeof *board);
}
