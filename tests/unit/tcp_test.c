#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/check.h"
#include "transport/tcp_stream.h"

#define AREA_BYTES ((size_t)1 << 20)

static engine driver;
static char areas[2 * AREA_BYTES];
static char *const source = areas;
static char *const landing = areas + AREA_BYTES;

static void connect_over_loopback(int fds[2])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    expect(bind(listener, (struct sockaddr *)&address, length) == 0 && listen(listener, 1) == 0);
    expect(getsockname(listener, (struct sockaddr *)&address, &length) == 0);
    fds[0] = socket(AF_INET, SOCK_STREAM, 0);
    expect(setsockopt(fds[0], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
    expect(setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &(int){128 * 1024}, sizeof(int)) == 0);
    expect(connect(fds[0], (struct sockaddr *)&address, length) == 0);
    fds[1] = accept(listener, NULL, NULL);
    close(listener);

    for (size_t i = 0; i < AREA_BYTES; i++)
        source[i] = (char)(i % 251 + 1);
    expect_equal(loops_start(), BELAY_OK);
    engine_init(&driver);
    expect_equal(engine_open(&driver), BELAY_OK);
}

static wire *open_wire(int fd)
{
    expect(fcntl(fd, F_SETFL, O_NONBLOCK) == 0);
    wire_plan plan = {.engine = &driver, .memory = {source, landing, AREA_BYTES}};
    wire *opened = tcp_transport.open(&plan, fd);
    expect(opened);
    return opened;
}

static void close_wire(wire *w)
{
    tcp_transport.close(w);
    expect(tcp_transport.is_closed(w));
    tcp_transport.free(w);
}

/* A wire must make the engine's descriptor readable whenever it could get further. */
static void await_pass(void)
{
    expect_equal(poll(&(struct pollfd){.fd = driver.epoll_fd, .events = POLLIN}, 1, 30000), 1);
    engine_pass(&driver, 0);
}

static wire_result await_result(wire *w, frame_header *header)
{
    wire_result result;
    while ((result = tcp_transport.receive(w, header)) == WIRE_IDLE)
        await_pass();
    return result;
}

static frame_header numbered_header(int number)
{
    static const uint32_t sizes[] = {0, 1, 8, 8055, 8056, 8057, 100000, 0, 900000};
    frame_header header = {.offset = 64 * (uint32_t)number,
                           .bytes = sizes[(size_t)number % count_of(sizes)]};
    memset(header.opaque, number, sizeof header.opaque);
    return header;
}

static void expect_frame(const frame_header *header, int number)
{
    frame_header expected = numbered_header(number);
    expect(memcmp(header, &expected, sizeof expected) == 0);
    expect(memcmp(landing + header->offset, source + header->offset, header->bytes) == 0);
    expect_equal(landing[header->offset + header->bytes], 0);
    memset(landing + header->offset, 0, header->bytes);
}

static bool send_numbered(wire *w, int number)
{
    frame_header header = numbered_header(number);
    return tcp_transport.send(w, &header, source + header.offset);
}

TEST(frames_of_any_size_pass_through_a_small_socket_buffer)
{
    int fds[2];
    connect_over_loopback(fds);
    wire *sender = open_wire(fds[0]);
    wire *receiver = open_wire(fds[1]);
    frame_header header;
    for (int sent = 0, received = 0; received < 90;) {
        while (sent < 90 && send_numbered(sender, sent))
            sent++;
        expect_equal(tcp_transport.receive(sender, &header), WIRE_IDLE);
        await_pass();
        while (tcp_transport.receive(receiver, &header) == WIRE_FRAME)
            expect_frame(&header, received++);
    }
    close_wire(sender);
    close_wire(receiver);
}

TEST(a_frame_may_come_a_byte_at_a_time_and_only_its_payload_is_progress)
{
    int fds[2];
    connect_over_loopback(fds);
    wire *receiver = open_wire(fds[1]);
    frame_header header = numbered_header(2);
    envelope cover = {.header = header};
    char stream[sizeof cover + 8];
    memcpy(stream, &cover, sizeof cover);
    memcpy(stream + sizeof cover, source + header.offset, 8);

    for (size_t i = 1; i <= sizeof stream; i++) {
        expect_equal(write(fds[0], &stream[i - 1], 1), 1);
        await_pass();
        expect_equal(tcp_transport.receive(receiver, &header),
                     i < sizeof stream ? WIRE_IDLE : WIRE_FRAME);
        expect_equal(tcp_transport.pulse(receiver).progress,
                     i < sizeof cover ? 0 : i - sizeof cover);
    }
    expect_frame(&header, 2);
    close_wire(receiver);
}

TEST(what_the_peer_sent_is_read_even_after_it_has_reset_the_connection)
{
    int fds[2];
    connect_over_loopback(fds);
    wire *leaver = open_wire(fds[0]);
    wire *stayer = open_wire(fds[1]);
    expect(send_numbered(leaver, 2) && send_numbered(stayer, 1));
    expect_equal(poll(&(struct pollfd){.fd = fds[0], .events = POLLIN}, 1, 30000), 1);
    close_wire(leaver);
    expect_equal(poll(&(struct pollfd){.fd = fds[1]}, 1, 30000), 1);
    send_numbered(stayer, 1);

    frame_header header;
    expect_equal(await_result(stayer, &header), WIRE_FRAME);
    expect_frame(&header, 2);
    expect_equal(await_result(stayer, &header), WIRE_BROKEN);
    expect_equal(stayer->error, ECONNRESET);
    close_wire(stayer);
}

TEST(a_payload_that_would_overrun_the_landing_area_is_no_link_fault)
{
    int fds[2];
    connect_over_loopback(fds);
    wire *receiver = open_wire(fds[1]);
    frame_header header = {.offset = 64, .bytes = UINT32_MAX - 32};
    expect_equal(write(fds[0], &(envelope){.header = header}, sizeof(envelope)), sizeof(envelope));
    expect_equal(await_result(receiver, &header), WIRE_FAULTY);
    expect_contains(receiver->reason, "outside the landing area");
    close_wire(receiver);
}

TEST(a_frame_that_comes_twice_is_no_link_fault)
{
    int fds[2];
    connect_over_loopback(fds);
    wire *receiver = open_wire(fds[1]);
    envelope twice[2] = {0};
    frame_header header;
    expect_equal(write(fds[0], twice, sizeof twice), sizeof twice);
    expect_equal(await_result(receiver, &header), WIRE_FRAME);
    expect_equal(await_result(receiver, &header), WIRE_FAULTY);
    expect_contains(receiver->reason, "out of order");
    close_wire(receiver);
}
