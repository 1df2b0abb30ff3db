/* Two ends of one RDMA wire, without a link above them, driven by the real progress loop. In the
 * Soft-RoCE guest only. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/cluster.h"
#include "harness/expect.h"
#include "transport/transport.h"
#include "transport/verbs.h"
#include "transport/verbs_path.h"
#include "util/refusal.h"

#define SLOT_BYTES (8 * KiB)
#define SLOTS (2 * RING_SLOTS)
#define AREA_BYTES (SLOT_BYTES * (size_t)SLOTS)

typedef struct wire_end {
    engine_part part;
    engine engine;
    verbs_devices *devices;
    char *memory;
    wire *wire;
    /* Under the engine lock: */
    uint32_t to_send;
    bool is_deaf;
    const char *stray_payload;

    atomic_uint sent;
    atomic_uint received;
    _Atomic wire_result failure;
} wire_end;

static cluster *network;
static wire_end ends[2];

/* Every third frame is a header alone. */
static frame_header frame_number(uint32_t number)
{
    frame_header header = {.offset = number % SLOTS * SLOT_BYTES,
                           .bytes = number % 3 ? 1 + number * 977 % SLOT_BYTES : 0};
    memcpy(header.opaque, &number, sizeof number);
    return header;
}

static bool send_next(wire_end *end)
{
    if (end->sent == end->to_send)
        return false;
    frame_header header = frame_number(end->sent);
    char *payload = end->memory + header.offset;
    memset(payload, (int)(end->sent % 251), header.bytes);
    if (!verbs_transport.send(end->wire, &header,
                              end->stray_payload ? end->stray_payload : payload))
        return false;
    end->sent++;
    return true;
}

static bool receive_next(wire_end *end)
{
    frame_header header;
    wire_result result = end->is_deaf ? WIRE_IDLE : verbs_transport.receive(end->wire, &header);
    if (result != WIRE_FRAME) {
        end->failure = result;
        return false;
    }
    frame_header expected = frame_number(end->received);
    expect(memcmp(&header, &expected, sizeof header) == 0);
    const char *payload = end->memory + AREA_BYTES + header.offset;
    for (uint32_t i = 0; i < header.bytes; i++)
        expect(payload[i] == (char)(end->received % 251));
    end->received++;
    return true;
}

static bool poll_end(engine_part *part, nanos now)
{
    (void)now;
    wire_end *end = container_of(part, wire_end, part);
    bool moved = false;
    while (end->wire && (receive_next(end) || send_next(end)))
        moved = true;
    return moved;
}

static nanos rest_end(engine_part *part, nanos now)
{
    wire_end *end = container_of(part, wire_end, part);
    return !end->wire || end->is_deaf || verbs_transport.rest(end->wire) ? NANOS_NEVER : now;
}

static nic_list nic_named(const char *name)
{
    verbs_port ports[NICS_MAX];
    for (int i = verbs_list_ports(ports, NICS_MAX) - 1; i >= 0; i--)
        if (strcmp(ports[i].nic.name, name) == 0)
            return (nic_list){.count = 1, .nics = {ports[i].nic}};
    fail("there is no %s", name);
}

static void start_end(wire_end *end, const char *device)
{
    nic_list nics = nic_named(device);
    expect_status(verbs_open(&nics, 1, 2 * AREA_BYTES, SLOT_BYTES, &end->devices), BELAY_OK);
    end->memory =
        mmap(NULL, 2 * AREA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(end->memory != MAP_FAILED);
    end->part = (engine_part){.poll = poll_end, .rest = rest_end};
    engine_init(&end->engine);
    expect_status(engine_open(&end->engine), BELAY_OK);
    engine_lock(&end->engine);
    engine_add(&end->engine, &end->part);
    engine_unlock(&end->engine);
}

static void start(void)
{
    network = cluster_open_softroce(&(cluster_plan){.hosts = 2, .rails = 1});
    if (!network)
        skip(cluster_problem());
    expect_status(loops_start(), BELAY_OK);
    loops_hold();
    start_end(&ends[0], "rxe_n0r0");
    start_end(&ends[1], "rxe_n1r0");
}

static void open_end(wire_end *end, int fd)
{
    wire_plan plan = {.engine = &end->engine,
                      .memory = {end->memory, end->memory + AREA_BYTES, AREA_BYTES},
                      .rail_timeout = 2 * SECOND,
                      .devices = end->devices};
    engine_lock(&end->engine);
    end->wire = verbs_transport.open(&plan, fd);
    expect(end->wire);
    engine_unlock(&end->engine);
}

static void connect_ends(void)
{
    int fds[2];
    expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    open_end(&ends[0], fds[0]);
    open_end(&ends[1], fds[1]);
}

static void send_frames(wire_end *end, uint32_t count)
{
    engine_lock(&end->engine);
    end->to_send += count;
    engine_unlock(&end->engine);
    engine_wake(&end->engine);
}

static void set_deaf(wire_end *end, bool is_deaf)
{
    engine_lock(&end->engine);
    end->is_deaf = is_deaf;
    engine_unlock(&end->engine);
    engine_wake(&end->engine);
}

static wire_pulse pulse_of(wire_end *end)
{
    engine_lock(&end->engine);
    wire_pulse pulse = verbs_transport.pulse(end->wire);
    engine_unlock(&end->engine);
    return pulse;
}

static void close_end(wire_end *end)
{
    engine_lock(&end->engine);
    wire *closing = end->wire;
    end->wire = NULL;
    verbs_transport.close(closing);
    engine_unlock(&end->engine);
    expect_eventually(verbs_transport.is_closed(closing));
    verbs_transport.free(closing);
}

static void finish(void)
{
    for (int i = 0; i < 2; i++) {
        if (ends[i].wire)
            close_end(&ends[i]);
        verbs_close(ends[i].devices);
    }
    cluster_close(network);
}

TEST(frames_arrive_whole_and_in_order_both_ways)
{
    start();
    connect_ends();
    send_frames(&ends[0], 500);
    send_frames(&ends[1], 300);
    expect_eventually(ends[1].received == 500 && ends[0].received == 300);

    /* Only a completion event can wake the receiver now. */
    for (uint32_t total = 501; total < 505; total++) {
        sleep_ms(20);
        send_frames(&ends[0], 1);
        expect_eventually(ends[1].received == total);
    }
    finish();
}

TEST(a_receiver_that_does_not_read_holds_the_sender_back)
{
    start();
    set_deaf(&ends[1], true);
    connect_ends();
    send_frames(&ends[0], 300);
    expect_eventually(ends[0].sent == RING_SLOTS);
    sleep_ms(100);
    expect_equal(ends[0].sent, RING_SLOTS);
    /* The receiver's NIC has confirmed them all the same. */
    expect_eventually(pulse_of(&ends[0]).is_drained);
    expect(!pulse_of(&ends[0]).is_stuck);

    set_deaf(&ends[1], false);
    expect_eventually(ends[1].received == 300);
    finish();
}

TEST(nothing_lands_through_a_closed_wire)
{
    start();
    connect_ends();
    send_frames(&ends[0], 1);
    expect_eventually(ends[1].received == 1);
    close_end(&ends[1]);

    send_frames(&ends[0], 10);
    expect_eventually(ends[0].failure == WIRE_BROKEN);
    expect_equal(ends[0].wire->error, ETIMEDOUT);
    expect_contains(ends[0].wire->reason, "retry");
    expect(!pulse_of(&ends[0]).is_drained);
    for (size_t i = 0; i < AREA_BYTES; i++)
        expect(ends[1].memory[AREA_BYTES + i] == 0);
    finish();
}

TEST(an_access_error_is_no_link_fault)
{
    static const char unregistered[SLOT_BYTES];
    start();
    ends[0].stray_payload = unregistered;
    connect_ends();
    send_frames(&ends[0], 2);
    expect_eventually(ends[0].failure != WIRE_IDLE);
    expect_equal(ends[0].failure, WIRE_FAULTY);
    finish();
}

TEST(set_up_ends_when_either_side_gives_up)
{
    start();
    int silent[2];
    int gone[2];
    expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, silent) == 0);
    expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, gone) == 0);
    open_end(&ends[0], silent[0]);
    open_end(&ends[1], gone[0]);
    close(gone[1]);

    expect_eventually(ends[1].failure == WIRE_BROKEN);
    expect_contains(ends[1].wire->reason, "the peer did not set up");
    expect_equal(ends[0].failure, WIRE_IDLE);
    finish();
}

static void expect_port_event(verbs_devices *devices, bool expected)
{
    int index = -1;
    bool is_up = !expected;
    while (!verbs_next_event(devices, &index, &is_up))
        expect(poll(&(struct pollfd){verbs_event_fd(devices), POLLIN, 0}, 1, PATIENCE_MS) == 1);
    expect_equal(index, 0);
    expect_equal(is_up, expected);
}

TEST(a_port_reports_each_loss_and_return_once)
{
    start();
    for (int turn = 0; turn < 2; turn++) {
        expect(cluster_set_nic(network, (cable){0, 0}, false));
        expect_port_event(ends[0].devices, false);
        expect(cluster_set_nic(network, (cable){0, 0}, true));
        expect_port_event(ends[0].devices, true);
    }
    expect(!verbs_next_event(ends[1].devices, &(int){0}, &(bool){false}));
    finish();
}

TEST(a_port_that_cannot_be_opened_is_left_out)
{
    start();
    nic good = nic_named("rxe_n0r1").nics[0];
    expect_equal(good.address.version, 4);
    expect_equal(good.address.prefix_bits, 24);
    nic missing = {.name = "mlx5_9", .transport = TRANSPORT_VERBS, .port = 1};
    nic plain = {.name = "eth0", .transport = TRANSPORT_TCP};

    verbs_devices *devices = NULL;
    nic_list nics = {3, {missing, good, plain}};
    expect_status(verbs_open(&nics, 1, 2 * AREA_BYTES, SLOT_BYTES, &devices), BELAY_OK);
    expect_equal(nics.count, 2);
    expect_contains(nics.nics[0].name, "rxe_n0r1");
    verbs_close(devices);

    expect_status(verbs_open(&nics, 1, 64 * MiB, 16 * MiB, &devices), BELAY_ERR_UNSUPPORTED);
    expect_contains(refusal_reason(), "max_msg_sz");
    expect(!devices && nics.count == 1 && nics.nics[0].transport == TRANSPORT_TCP);
    finish();
}
