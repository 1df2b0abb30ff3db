#include "harness/board.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static job *own_job;
static int own_rank = JOB_PARENT;
static pthread_mutex_t seat_lock = PTHREAD_MUTEX_INITIALIZER;

int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void sleep_ms(int64_t ms)
{
    struct timespec left = {ms / 1000, ms % 1000 * 1000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

void board_take_seat(job *j, int rank)
{
    own_job = j;
    own_rank = rank;
    j->seats[rank].pid = getpid();
}

bool board_is_parent(void)
{
    return own_rank == JOB_PARENT;
}

void board_announce_change(job *j)
{
    j->changes++;
    syscall(SYS_futex, &j->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void board_await_change(job *j, unsigned seen)
{
    /* Nobody announces a crash, so the parent has to look. */
    struct timespec patience = {0, board_is_parent() ? 5000000 : 500000000};
    syscall(SYS_futex, &j->changes, FUTEX_WAIT, seen, &patience, NULL, 0);
    if (board_is_parent())
        job_supervise(j);
}

void board_print_seat(const job *j, int rank)
{
    const board_seat *seat = &j->seats[rank];
    const char *file = seat->file;
    const char *state = seat->stopped ? "stopped" : "running";
    if (seat->killed || seat->ended)
        state = seat->killed ? "killed" : "ended";
    dprintf(STDERR_FILENO, "  rank %d (pid %d, %s), last at %s:%d: %.199s\n", rank, (int)seat->pid,
            state, file ? basename(file) : "?", seat->line, seat->note);
}

void note(const char *format, ...)
{
    if (!own_job)
        return;
    va_list args;
    va_start(args, format);
    pthread_mutex_lock(&seat_lock);
    board_seat *seat = &own_job->seats[own_rank];
    vsnprintf(seat->note, sizeof seat->note, format, args);
    pthread_mutex_unlock(&seat_lock);
    va_end(args);
}

void note_place(const char *file, int line)
{
    if (!own_job)
        return;
    /* Relaxed, lest the harness order the threads of a test and hide a race from TSan. */
    atomic_store_explicit(&own_job->seats[own_rank].file, file, memory_order_relaxed);
    atomic_store_explicit(&own_job->seats[own_rank].line, line, memory_order_relaxed);
}

static board_value *find_value(board_seat *seat, const char *name)
{
    int count = seat->value_count;
    for (int i = 0; i < count; i++)
        if (strcmp(seat->values[i].name, name) == 0)
            return &seat->values[i];
    return NULL;
}

void job_put(job *j, const char *name, uint64_t value)
{
    board_seat *seat = &j->seats[own_rank];
    pthread_mutex_lock(&seat_lock);
    board_value *entry = find_value(seat, name);
    if (entry) {
        entry->value = value;
    } else {
        expect(seat->value_count < BOARD_VALUES && strlen(name) < sizeof entry->name);
        entry = &seat->values[seat->value_count];
        snprintf(entry->name, sizeof entry->name, "%s", name);
        entry->value = value;
        seat->value_count++;
    }
    pthread_mutex_unlock(&seat_lock);
    board_announce_change(j);
}

bool job_peek(job *j, int rank, const char *name, uint64_t *value)
{
    const board_value *entry = find_value(&j->seats[rank], name);
    if (entry)
        *value = entry->value;
    return entry != NULL;
}

uint64_t job_get(job *j, int rank, const char *name)
{
    for (;;) {
        unsigned seen = j->changes;
        bool had_ended = j->seats[rank].ended;
        uint64_t value = 0;
        if (job_peek(j, rank, name, &value))
            return value;
        if (had_ended)
            fail("rank %d ended without putting \"%s\"", rank, name);
        board_await_change(j, seen);
    }
}

void job_await_all(job *j, const char *name)
{
    for (int rank = 0; rank < j->size; rank++)
        if (j->seats[rank].pid && !j->seats[rank].killed)
            job_get(j, rank, name);
}

void *job_scratch(job *j)
{
    return j->scratch;
}

void job_await_exit(job *j, int rank)
{
    for (unsigned seen = j->changes; !j->seats[rank].ended; seen = j->changes)
        board_await_change(j, seen);
}

static bool all_have_come(const job *j, int meeting)
{
    for (int rank = 0; rank < j->size; rank++) {
        const board_seat *seat = &j->seats[rank];
        bool is_held_back = !seat->pid && (j->plan.held_back >> rank & 1);
        bool is_excused = is_held_back || seat->killed || seat->stopped || seat->ended;
        if (!is_excused && seat->meetings < meeting)
            return false;
    }
    return true;
}

void rank_meet(job_rank *self)
{
    job *j = self->job;
    int meeting = ++j->seats[own_rank].meetings;
    if (all_have_come(j, meeting))
        board_announce_change(j);
    for (unsigned seen = j->changes; !all_have_come(j, meeting); seen = j->changes)
        board_await_change(j, seen);
}
