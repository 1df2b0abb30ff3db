/* Callers that speak Belay's protocol, and know all that is public about a job, but not its secret.
 * They learn nothing, fail nothing, and take up a bounded amount of it. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

#include "fault_inject/listeners.h"
#include "harness/process.h"
#include "harness/trial.h"
#include "transport/listener.h"

/* The harness has a function of that name. */
#define note watchdog_note
#include "watchdog/note.h"
#undef note

#define SECRET "the job's own"
#define FLOOD 1500
/* The places of the rank's listener and, for strangers, of the root's; and a few to spare. */
#define HELD_MAX (2 * LISTENER_STRANGERS_MAX + 512 + 32)
#define HEAP_PER_CALLER 2048

/* Rank 0's door, which it shows the parent. */
typedef struct door {
    listeners sockets;
    int local; /* which of them */
    uint8_t nonce[NONCE_BYTES];
} door;

/* Anyone on the host can read the nonce in the name of the local socket. */
static void show_door(job_rank *self)
{
    door *shown = job_scratch(self->job);
    shown->sockets = find_listeners();
    while (shown->sockets.addresses[shown->local].ss_family != AF_UNIX)
        expect(++shown->local < shown->sockets.count);
    const char *name = ((struct sockaddr_un *)&shown->sockets.addresses[shown->local])->sun_path;
    const char *digits = name + 1 + strlen("belay-");
    for (int i = 0; i < NONCE_BYTES; i++, digits += 2)
        shown->nonce[i] = (uint8_t)strtol((char[]){digits[0], digits[1], 0}, NULL, 16);
}

static handshake dial_with(const char *secret, const uint8_t *nonce, call_purpose purpose)
{
    static const uint8_t challenge[NONCE_BYTES] = "a challenge";
    secret_key key = digest_key(secret, strlen(secret));
    handshake state;
    handshake_start(&state, &key, nonce, challenge, &(call_greeting){purpose, 1, {0, 1}});
    return state;
}

static long heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return (long)(heap.uordblks + heap.hblkhd);
}

static void work_until_told(job_rank *self)
{
    expect_allreduce(self, 1000, 1);
    if (self->rank == 0)
        show_door(self);
    int descriptors = process_holdings().descriptors;
    long heap = heap_bytes();
    job_put(self->job, "shown", true);

    job_get(self->job, JOB_PARENT, "called");
    if (self->rank == 0) {
        expect(process_holdings().descriptors <= descriptors + HELD_MAX);
        expect(heap_bytes() <= heap + (long)HELD_MAX * HEAP_PER_CALLER);
        expect(strangers(self) > 0);
    }
    expect_allreduce(self, 1000, 2);
    expect_healthy(self);
}

static void use_the_secret(job_rank *self)
{
    rank_set(self, "secret", SECRET);
}

static job *start_target(void)
{
    job *j =
        job_start(&(job_plan){.hosts = "aab", .prepare = use_the_secret, .run = work_until_told});
    job_await_all(j, "shown");
    return j;
}

/* It sends a hello, a proof and a verdict without waiting, in case any is believed. */
static void barge_in(const door *shown, int which, const handshake *state)
{
    struct {
        handshake_message hello;
        handshake_message proof;
        watchdog_note lie;
    } words = {state->out, state->out, {NOTE_VERDICT, 2, 1, {{BELAY_ERR_PEER_DEAD, 0, "a lie"}}}};
    memcpy(words.proof.magic, "BELAY:pr", sizeof words.proof.magic);
    expect(expect_hung_up_on(call(&shown->sockets, which, &words, sizeof words)) <=
           sizeof(handshake_message));
}

TEST(no_purpose_is_served_to_a_wrong_secret_or_a_replayed_hello)
{
    job *j = start_target();
    const door *shown = job_scratch(j);
    for (int which = 0; which < shown->sockets.count; which++) {
        for (call_purpose purpose = 0; purpose < CALL_PURPOSES; purpose++) {
            handshake guessed = dial_with("a guess", shown->nonce, purpose);
            handshake overheard = dial_with(SECRET, shown->nonce, purpose);
            barge_in(shown, which, &guessed);
            barge_in(shown, which, &overheard);
        }
    }

    /* Only the secret was lacking: with it, the same call is answered. */
    handshake owner = dial_with(SECRET, shown->nonce, CALL_STATUS);
    int fd = call(&shown->sockets, shown->local, &owner.out, sizeof owner.out);
    handshake_message answer;
    expect_equal(recv(fd, &answer, sizeof answer, MSG_WAITALL), sizeof answer);
    expect_equal(handshake_take(&owner, &answer, sizeof answer), 0);
    close(fd);
    job_put(j, "called", true);
    job_finish(j);
}

TEST(floods_of_silence_and_of_replayed_hellos_take_bounded_room)
{
    static int held[LISTENERS_MAX * FLOOD];
    struct rlimit limit;
    expect(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max < 1 << 16 ? limit.rlim_max : 1 << 16;
    if (limit.rlim_cur < sizeof held / sizeof *held / 2 || setrlimit(RLIMIT_NOFILE, &limit) != 0)
        skip("too few descriptors are allowed");

    job *j = start_target();
    const door *shown = job_scratch(j);
    handshake overheard = dial_with(SECRET, shown->nonce, CALL_CONTROL);
    int count = 0;
    for (int which = 0; which < shown->sockets.count; which++) {
        for (int i = 0; i < FLOOD; i++)
            held[count++] = call(&shown->sockets, which, &overheard.out,
                                 i % 3 ? sizeof overheard.out : (size_t)i % sizeof overheard.out);
        /* Once a later caller is turned away, all of these have been accepted. */
        expect_hung_up_on(call(&shown->sockets, which, "?", 1));
    }
    job_put(j, "called", true);
    job_finish(j);
    while (count)
        close(held[--count]);
}

/* The last process is no rank, and tries to join with a guess and then with the secret. */
static void meet_a_joiner(job_rank *self)
{
    belay_token token;
    belay_agreement agreed = {0};
    if (self->rank == 2) {
        job_get(self->job, 0, "created");
        rank_set(self, "secret", "a guess");
        expect_posted(
            belay_comm_join(self->config, &self->comm, BELAY_OPTS(.timeout_ms = 500), &token));
        expect(belay_wait(token, PATIENCE_MS) <= BELAY_ERR_TIMEOUT);
        expect_contains(belay_comm_failure(self->comm)->message, "secret");
        rank_destroy(self);
        job_put(self->job, "refused", true);
        job_get(self->job, 0, "saw none");
        use_the_secret(self);
        expect_posted(belay_comm_join(self->config, &self->comm, NULL, &token));
        job_get(self->job, 0, "saw one");
        expect_abort(self->comm);
        return;
    }

    rank_set(self, "size", "2");
    rank_create(self);
    job_put(self->job, "created", true);
    for (uint64_t refused = false; !agreed.flags; sleep_ms(5)) {
        job_peek(self->job, 2, "refused", &refused);
        expect_posted(belay_comm_agree(self->comm, refused, &agreed, NULL, &token));
        expect_ok(token);
        expect(!agreed.joiners && !agreed.failed);
    }
    job_put(self->job, "saw none", true);
    for (; !agreed.joiners; sleep_ms(5)) {
        expect_posted(belay_comm_agree(self->comm, 0, &agreed, NULL, &token));
        expect_ok(token);
    }
    job_put(self->job, "saw one", true);
}

TEST(only_a_joiner_with_the_secret_is_counted)
{
    job_run(&(job_plan){
        .ranks = 3, .prepare = use_the_secret, .creates_itself = true, .run = meet_a_joiner});
}
