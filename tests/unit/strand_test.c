/* TCP wires with strands. Where the test plays a strand's other end itself, a socket pair lets it
 * choose what passes and when. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/check.h"
#include "transport/tcp_strand.h"

#define LARGE 100032
#define FRAMES 40
#define AREA_BYTES ((size_t)FRAMES * LARGE)

static engine driver;
static char areas[2 * AREA_BYTES];
static char *const source = areas;
static char *const landing = areas + AREA_BYTES;
static char annex[4096];
static int first_connection[2];
static wire *ends[2];

static void make_pair(int fds[2])
{
    expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
}

static void open_ends(void)
{
    for (size_t i = 0; i < AREA_BYTES; i++)
        source[i] = (char)(i % 251 + 1);
    expect_equal(loops_start(), BELAY_OK);
    engine_init(&driver);
    expect_equal(engine_open(&driver), BELAY_OK);

    make_pair(first_connection);
    wire_plan plan = {.engine = &driver,
                      .memory = {source, landing, AREA_BYTES, annex, sizeof annex}};
    engine_lock(&driver); /* for good: the test makes the passes */
    for (int i = 0; i < 2; i++)
        expect((ends[i] = tcp_transport.open(&plan, first_connection[i])));
}

static void pause_briefly(void)
{
    static int pauses;
    expect(++pauses < 30000 * check_slowdown());
    usleep(1000);
    engine_pass(&driver, 0);
}

static void close_ends(void)
{
    for (int i = 0; i < 2; i++) {
        tcp_transport.close(ends[i]);
        while (!tcp_transport.is_closed(ends[i]))
            pause_briefly();
        tcp_transport.free(ends[i]);
    }
}

static frame_header numbered_header(int number, uint32_t bytes)
{
    frame_header header = {.offset = LARGE * (uint32_t)number, .bytes = bytes};
    memset(header.opaque, number, sizeof header.opaque);
    return header;
}

static bool send_numbered(int number, uint32_t bytes)
{
    frame_header header = numbered_header(number, bytes);
    return tcp_transport.send(ends[0], &header, source + header.offset);
}

static wire_result await_result(int end, frame_header *header)
{
    wire_result result;
    while ((result = tcp_transport.receive(ends[end], header)) == WIRE_IDLE) {
        frame_header none;
        expect(end == 0 || tcp_transport.receive(ends[0], &none) != WIRE_FRAME);
        pause_briefly();
    }
    return result;
}

static void expect_numbered(int number, uint32_t bytes)
{
    frame_header header;
    frame_header expected = numbered_header(number, bytes);
    expect_equal(await_result(1, &header), WIRE_FRAME);
    expect(memcmp(&header, &expected, sizeof expected) == 0);
    expect(memcmp(landing + header.offset, source + header.offset, bytes) == 0);
}

/* Gives the far side of a strand of that end, which has joined once its greeting shows as progress.
 */
static int tap_strand(int end)
{
    int fds[2];
    make_pair(fds);
    uint64_t before = tcp_transport.pulse(ends[end]).progress;
    tcp_add_strand(ends[end], 0, fds[0]);
    char greeting[sizeof(envelope)];
    while (read(fds[1], greeting, sizeof greeting) != sizeof greeting)
        pause_briefly();
    expect_equal(write(fds[1], greeting, sizeof greeting), sizeof greeting);
    while (tcp_transport.pulse(ends[end]).progress == before)
        pause_briefly();
    return fds[1];
}

static void relay(int from, int to, size_t bytes)
{
    char buffer[4096];
    while (bytes > 0) {
        ssize_t got = read(from, buffer, bytes < sizeof buffer ? bytes : sizeof buffer);
        if (got <= 0) {
            pause_briefly();
            continue;
        }
        while (write(to, buffer, (size_t)got) != got)
            pause_briefly();
        bytes -= (size_t)got;
    }
}

TEST(frames_keep_their_order_over_several_strands)
{
    open_ends();
    for (int number = 0; number < 3; number++) {
        int fds[2];
        make_pair(fds);
        tcp_add_strand(ends[0], 2 * number, fds[0]);
        tcp_add_strand(ends[1], 2 * number, fds[1]);
    }
    expect(!tcp_wants_strands(ends[0]) && !tcp_wants_strands(ends[1]));

    static const uint32_t sizes[] = {LARGE, 0, LARGE - 1, 65536, 8, 65535, LARGE};
    for (int sent = 0, received = 0; received < FRAMES; received++) {
        while (sent < FRAMES && send_numbered(sent, sizes[(size_t)sent % count_of(sizes)]))
            sent++;
        expect_numbered(received, sizes[(size_t)received % count_of(sizes)]);
    }
    expect(tcp_wants_strands(ends[0]) && tcp_wants_strands(ends[1]));
    close_ends();
}

TEST(a_late_payload_holds_up_later_frames_and_lets_the_engine_rest)
{
    open_ends();
    int from = tap_strand(0);
    int to = tap_strand(1);
    frame_header header;
    expect(send_numbered(0, LARGE));
    for (int number = 1; number < 4; number++) {
        engine_pass(&driver, 0);
        expect_equal(tcp_transport.receive(ends[1], &header), WIRE_IDLE);
        expect(send_numbered(number, 8));
    }
    engine_pass(&driver, 0);
    expect(!engine_pass(&driver, 0) && tcp_transport.rest(ends[1]));
    expect(!tcp_transport.pulse(ends[0]).is_drained);

    relay(from, to, sizeof(envelope) + LARGE);
    while (tcp_transport.rest(ends[1]))
        pause_briefly();
    for (int number = 0; number < 4; number++)
        expect_numbered(number, number ? 8 : LARGE);
    close_ends();
}

TEST(pings_that_pass_a_held_payload_are_no_progress)
{
    open_ends();
    int from = tap_strand(0);
    expect(send_numbered(0, LARGE));
    expect_equal(poll(&(struct pollfd){.fd = from, .events = POLLIN}, 1, 30000), 1);
    /* The strand's own count settles once its thread has noted the write. */
    for (int pings = 0, quiet = 0; quiet < 10; pings++) {
        uint64_t before = tcp_transport.pulse(ends[0]).progress;
        expect(pings < 100 && send_numbered(1, 0));
        quiet = tcp_transport.pulse(ends[0]).progress == before ? quiet + 1 : 0;
    }
    close_ends();
}

TEST(the_end_of_a_strand_breaks_the_wire_at_both_ends)
{
    open_ends();
    int from = tap_strand(0);
    int to = tap_strand(1);
    expect(send_numbered(0, LARGE) && send_numbered(1, LARGE));
    relay(from, to, sizeof(envelope) + LARGE + 1000);
    close(to);
    expect_numbered(0, LARGE);

    frame_header header;
    expect_equal(await_result(1, &header), WIRE_BROKEN);
    close(from);
    expect_equal(await_result(0, &header), WIRE_BROKEN);
    close_ends();
}

TEST(a_strand_that_the_peer_turns_down_costs_nothing)
{
    open_ends();
    int fds[2];
    make_pair(fds);
    close(fds[1]);
    tcp_add_strand(ends[0], 0, fds[0]);
    for (int number = 0; number < FRAMES; number++) {
        expect(send_numbered(number, LARGE));
        expect_numbered(number, LARGE);
    }
    /* Nor do its descriptors stay open for as long as the wire. */
    frame_header none;
    while (fcntl(fds[0], F_GETFD) >= 0) {
        expect_equal(tcp_transport.receive(ends[0], &none), WIRE_IDLE);
        pause_briefly();
    }
    close_ends();
}

static strand *open_unanswered(int *far_end)
{
    int fds[2];
    make_pair(fds);
    *far_end = fds[1];
    return strand_open(&driver, &(wire_memory){0}, fds[0]);
}

static void end_strand(strand *each, int far_end)
{
    strand_close(each);
    while (!strand_is_closed(each))
        pause_briefly();
    strand_free(each);
    close(far_end);
}

TEST(a_process_has_only_so_many_strands_at_a_time)
{
    strand *all[PROCESS_STRANDS_MAX];
    int far_ends[PROCESS_STRANDS_MAX];
    open_ends();
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < PROCESS_STRANDS_MAX; i++)
            expect((all[i] = open_unanswered(&far_ends[i])));
        int refused;
        expect(!open_unanswered(&refused));
        expect_equal(read(refused, &(char){0}, 1), 0);
        close(refused);
        for (int i = 0; i < PROCESS_STRANDS_MAX; i++)
            end_strand(all[i], far_ends[i]);
    }
    close_ends();
}

TEST(what_the_strands_hold_is_read_after_the_first_connection_has_ended)
{
    open_ends();
    int from = tap_strand(0);
    int to = tap_strand(1);
    expect(send_numbered(0, LARGE) && send_numbered(1, 8) && send_numbered(2, LARGE));
    relay(from, to, 2 * (sizeof(envelope) + LARGE));
    expect(shutdown(first_connection[0], SHUT_WR) == 0);

    frame_header header;
    for (int number = 0; number < 3; number++)
        expect_numbered(number, number == 1 ? 8 : LARGE);
    expect_equal(await_result(1, &header), WIRE_BROKEN);
    close_ends();
}

TEST(a_frame_that_went_with_a_strand_that_never_joined_breaks_the_wire)
{
    open_ends();
    (void)tap_strand(0);
    int fds[2];
    make_pair(fds);
    close(fds[1]);
    tcp_add_strand(ends[1], 0, fds[0]);
    expect(send_numbered(0, LARGE) && send_numbered(1, 8));

    frame_header header;
    expect_equal(await_result(1, &header), WIRE_BROKEN);
    close_ends();
}

TEST(a_payload_lands_in_the_annex_but_not_across_its_edges)
{
    open_ends();
    int tap = tap_strand(1);
    envelope cover = {.header = {.offset = AREA_BYTES + 64, .bytes = sizeof annex - 64}};
    expect_equal(write(tap, &cover, sizeof cover), sizeof cover);
    expect_equal(write(tap, source, cover.header.bytes), cover.header.bytes);
    frame_header header;
    expect_equal(await_result(1, &header), WIRE_FRAME);
    expect(annex[63] == 0 && memcmp(annex + 64, source, header.bytes) == 0);

    wire_memory memory = {source, landing, AREA_BYTES, annex, sizeof annex};
    expect(!wire_landing_place(&memory, AREA_BYTES - 64, 65));
    expect(!wire_landing_place(&memory, 64, UINT32_MAX - 32));
    cover.position++;
    cover.header.bytes++;
    expect_equal(write(tap, &cover, sizeof cover), sizeof cover);
    expect_equal(await_result(1, &header), WIRE_FAULTY);
    expect_contains(ends[1]->reason, "outside the landing area");
    close_ends();
}

TEST(more_frames_than_a_link_sends_are_no_link_fault)
{
    open_ends();
    int tap = tap_strand(1);
    envelope early[2 * TCP_PAYLOADS_MAX + 1] = {{.position = 1}};
    frame_header header;
    expect_equal(write(tap, early, sizeof early), sizeof early);
    expect_equal(await_result(1, &header), WIRE_FAULTY);
    close_ends();
}
