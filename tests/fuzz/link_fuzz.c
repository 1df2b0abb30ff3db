/* A link's frames, from sockets through the TCP transport to the link. What it hands out must lie
 * in its landing area. */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz/input.h"
#include "link/peer_link.h"
#include "transport/tcp_stream.h"

#define RAILS 2
#define CHUNK_MAX 512

static engine driver;
static peer_link subject;
static int far_ends[RAILS];
static uint64_t frames_said[RAILS];

static void on_dial(void *arg, int index, rail_call call, nanos patience)
{
    (void)arg;
    (void)call;
    promise(index >= 0 && index < RAILS && patience > 0);
}

static void on_report(void *arg, int index, rail_news news, const char *reason)
{
    (void)arg;
    promise(index >= 0 && index < RAILS && (reason || news == NEWS_RETURNED));
}

static void on_failure(void *arg, belay_status cause, const char *reason)
{
    (void)arg;
    promise(cause == BELAY_ERR_INTERNAL && reason);
}

static void connect_rail(int index, rail_call call, nanos now)
{
    if (!rail_set_wants(&subject.rails, index, call))
        return;
    int ends[2];
    promise(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    wire *fresh = tcp_transport.open(
        &(wire_plan){.engine = &driver, .memory = peer_link_memory(&subject)}, ends[0]);
    promise(fresh);
    rail_set_adopt(&subject.rails, index, call, fresh, now);
    if (far_ends[index] >= 0)
        close(far_ends[index]);
    far_ends[index] = ends[1];
    frames_said[index] = 0;
}

/* A sound frame, unless the script spoils it. */
static void say(input *script, int index)
{
    static const char payload[2 * CHUNK_MAX];
    link_frame frame = {.flags = (uint8_t)input_choice(script, 4)};
    frame.answered = subject.rails.rails[index].asked;
    if (frame.flags & FRAME_HAS_CHUNK) {
        frame.channel = (uint8_t)input_choice(script, CHANNEL_COUNT);
        frame.sequence = (uint32_t)input_choice(script, 4 * LINK_DEPTH);
        frame.bytes = (uint32_t)input_choice(script, 256);
        frame.offset = (frame.channel * LINK_DEPTH + frame.sequence % LINK_DEPTH) * sizeof payload;
    }
    input_patch(script, &frame, sizeof frame);
    envelope cover = {frames_said[index]++, frame.header};
    (void)send(far_ends[index], &cover, sizeof cover, MSG_NOSIGNAL);
    (void)send(far_ends[index], payload, frame.bytes % sizeof payload, MSG_NOSIGNAL);
}

static void use_channel(input *script, nanos now)
{
    link_channel channel = (link_channel)input_choice(script, CHANNEL_COUNT);
    wire_memory memory = peer_link_memory(&subject);
    link_chunk chunk;
    if (peer_link_peek(&subject, channel, &chunk)) {
        size_t offset = (size_t)((const char *)chunk.data - memory.landing);
        promise(chunk.bytes <= CHUNK_MAX && offset <= memory.bytes - chunk.bytes);
        peer_link_release(&subject, channel);
    } else if (peer_link_reserve(&subject, channel)) {
        peer_link_commit(&subject, channel, CHUNK_MAX, &(chunk_label){0}, now);
    }
}

static void act(input *script, nanos now)
{
    int index = input_choice(script, RAILS);
    int action = input_choice(script, 8);
    rail_call call = {.after_loss = input_choice(script, 2)};
    if (action == 0) {
        input_take(script, &call.epoch, input_choice(script, 2) ? sizeof call.epoch : 1);
        connect_rail(index, call, now);
    } else if (action < 3) {
        use_channel(script, now);
    } else {
        say(script, index);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char *areas;
    if (!areas) {
        areas = calloc(2, peer_link_area_bytes(CHUNK_MAX));
        engine_init(&driver);
        promise(areas && loops_start() == BELAY_OK && engine_open(&driver) == BELAY_OK);
    }

    input script = {data, size};
    rail_counters counters[RAILS] = {0};
    rail_set_plan plan = {.host = {on_dial, on_report, on_failure, NULL},
                          .rail_timeout = 100 * MILLISECOND,
                          .is_higher_rank = input_choice(&script, 2),
                          .count = RAILS,
                          .counters = counters};
    nanos now = SECOND;
    engine_lock(&driver);
    peer_link_init(&subject, &plan, areas, CHUNK_MAX);
    for (int index = 0; index < RAILS; index++) {
        far_ends[index] = -1;
        connect_rail(index, (rail_call){.epoch = 1}, now);
    }
    while (script.left && !subject.has_failed) {
        act(&script, now);
        now += input_choice(&script, 32) * 5 * MILLISECOND;
        engine_pass(&driver, now);
        peer_link_poll(&subject, now);
        peer_link_rest(&subject, now);
        promise(subject.queued >= 0 && subject.unarrived >= subject.queued);
    }
    rail_set_stop(&subject.rails);
    promise(rail_set_reap(&subject.rails));
    engine_unlock(&driver);
    for (int index = 0; index < RAILS; index++)
        close(far_ends[index]);
    return 0;
}
