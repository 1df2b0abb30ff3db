/* The switchboard over real sockets, on loopback. */
#include <errno.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "harness/check.h"
#include "transport/listener.h"
#include "transport/sockets.h"
#include "unit/on_loop.h"
#include "util/fd.h"
#include "util/refusal.h"

static const secret_key key = {{1}};
static switchboard *board;
static call_route route;
static int ports[2];
static atomic_int accepted;
static atomic_int accepted_rank;
static atomic_int dial_error;

static void on_accepted(void *arg, int fd, const call_greeting *greeting)
{
    (void)arg;
    fd_close(&fd);
    accepted_rank = greeting->rank;
    accepted++;
}

static void open_board(void *arg)
{
    (void)arg;
    expect_equal(switchboard_open(&key, ports[0], ports[1], &board), BELAY_OK);
    switchboard_serve(board, CALL_CONTROL, on_accepted, NULL);
    route = (call_route){.board = *switchboard_address(board), .to = address_loopback(4)};
}

static void on_dialled(void *arg, int fd, int error)
{
    (void)arg;
    expect((fd < 0) == (error != 0));
    fd_close(&fd);
    dial_error = error;
}

static nanos dial_timeout = 60 * SECOND;

static void start_dial(void *purpose)
{
    call_greeting greeting = {.purpose = *(call_purpose *)purpose, .rank = 5};
    dial_error = -1;
    expect(switchboard_dial(board, &route, &greeting, dial_timeout, on_dialled, NULL));
    expect_equal(dial_error, -1);
}

static int dial(call_purpose purpose)
{
    on_loop(start_dial, &purpose);
    wait_until(dial_error >= 0);
    return dial_error;
}

static int connect_stranger(int fd)
{
    socket_address address;
    socklen_t length = address_to_socket(&route.to, route.board.port, &address);
    expect(fd >= 0 && connect(fd, &address.any, length) == 0);
    return fd;
}

static int new_stranger(void)
{
    return connect_stranger(socket(AF_INET, SOCK_STREAM, 0));
}

TEST(a_board_answers_over_ipv4_and_its_local_socket)
{
    on_loop(open_board, NULL);
    expect_equal(dial(CALL_CONTROL), 0);
    route.to.version = 0;
    expect_equal(dial(CALL_CONTROL), 0);
    wait_until(accepted == 2);
    expect_equal(accepted_rank, 5);
    expect_equal(switchboard_strangers(), 0);

    expect_equal(socket_reaches_beacon(route.board.nonce), 1);
    route.board.nonce[0] ^= 1;
    expect_equal(socket_reaches_beacon(route.board.nonce), 0);
    expect_equal(dial(CALL_CONTROL), ECONNREFUSED);
    route.to = address_loopback(4);
    expect_equal(dial(CALL_CONTROL), EACCES);
    wait_until(switchboard_strangers() == 1);
}

TEST(a_board_answers_over_ipv6)
{
    socket_address address;
    ip_address loopback = address_loopback(6);
    socklen_t length = address_to_socket(&loopback, 0, &address);
    int probe = socket(AF_INET6, SOCK_STREAM, 0);
    if (probe < 0 || bind(probe, &address.any, length) != 0)
        skip("no IPv6 loopback");
    on_loop(open_board, NULL);
    route.to = loopback;
    expect_equal(dial(CALL_CONTROL), 0);
}

static atomic_bool lacks_ipv6;

/* Takes the place of the C library's, to play a kernel that was built without IPv6. */
int socket(int domain, int type, int protocol)
{
    if (domain == AF_INET6 && lacks_ipv6) {
        errno = EAFNOSUPPORT;
        return -1;
    }
    return (int)syscall(SYS_socket, domain, type, protocol);
}

TEST(a_board_works_on_a_kernel_without_ipv6)
{
    lacks_ipv6 = true;
    on_loop(open_board, NULL);
    expect_equal(dial(CALL_CONTROL), 0);
    route.to = address_loopback(6);
    expect_equal(dial(CALL_CONTROL), EAFNOSUPPORT);
}

static void serve_data(void *arg)
{
    int before = accepted;
    (void)arg;
    switchboard_serve(board, CALL_DATA, on_accepted, NULL);
    expect_equal(accepted, before);
}

TEST(calls_wait_until_their_purpose_is_served)
{
    on_loop(open_board, NULL);
    expect(dial(CALL_DATA) == 0 && dial(CALL_DATA) == 0 && dial(CALL_CONTROL) == 0);
    wait_until(accepted > 0);
    expect_equal(accepted, 1);
    on_loop(serve_data, NULL);
    wait_until(accepted == 3);
}

TEST(a_listener_that_never_answers_times_out)
{
    on_loop(open_board, NULL);
    expect(socket_listen_tcp(0, 0, &route.board.port) >= 0);
    dial_timeout = 30 * MILLISECOND;
    expect_equal(dial(CALL_CONTROL), ETIMEDOUT);
}

TEST(strangers_are_dropped_and_counted)
{
    on_loop(open_board, NULL);
    int silent = new_stranger();
    for (size_t bytes = 0; bytes < 8; bytes++) {
        int fd = new_stranger();
        expect(write(fd, "BELAY:hi", bytes) == (ssize_t)bytes && close(fd) == 0);
    }
    int http = new_stranger();
    char byte = 0;
    expect(write(http, "GET / HTTP/1.0\r\n\r\n", 18) == 18 && read(http, &byte, 1) <= 0);
    expect_equal(read(silent, &byte, 1), 0);
    wait_until(switchboard_strangers() == 10);
    expect_equal(accepted, 0);
}

TEST(a_flood_holds_few_descriptors_and_shuts_no_rank_out)
{
    enum {
        FLOOD = 400
    };
    on_loop(open_board, NULL);
    int before = count_descriptors();
    for (int i = 0; i < FLOOD; i++)
        new_stranger();
    expect_equal(dial(CALL_CONTROL), 0);
    wait_until(accepted == 1);
    expect(count_descriptors() <= before + FLOOD + LISTENER_STRANGERS_MAX);
    expect(switchboard_strangers() >= FLOOD - LISTENER_STRANGERS_MAX);
}

static void do_nothing(void *arg)
{
    (void)arg;
}

TEST(a_listener_out_of_descriptors_rests_and_then_recovers)
{
    on_loop(open_board, NULL);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    struct rlimit usual;
    expect(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    expect(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}) == 0);
    expect(write(connect_stranger(fd), "?", 1) == 1);

    clock_t before = clock();
    usleep(400000);
    on_loop(do_nothing, NULL);
    expect(clock() - before < CLOCKS_PER_SEC / 10);
    expect_equal(switchboard_strangers(), 0);
    expect(setrlimit(RLIMIT_NOFILE, &usual) == 0);
    wait_until(switchboard_strangers() == 1);
}

static void open_second_board(void *arg)
{
    switchboard *second = NULL;
    (void)arg;
    expect_equal(switchboard_open(&key, ports[0], ports[1], &second), BELAY_ERR_SYSTEM);
    expect_contains(refusal_reason(), "any of the ports");
}

static void close_board(void *arg)
{
    (void)arg;
    switchboard_close(board);
}

TEST(a_board_keeps_to_its_ports_and_leaves_nothing_open)
{
    ports[0] = ports[1] = reserve_port();
    on_loop(do_nothing, NULL);
    int before = count_descriptors();
    on_loop(open_board, NULL);
    expect_equal(route.board.port, ports[0]);
    on_loop(open_second_board, NULL);
    int silent = new_stranger();
    expect_equal(dial(CALL_DATA), 0);
    on_loop(close_board, NULL);
    expect_equal(switchboard_strangers(), 1);
    close(silent);
    expect_equal(count_descriptors(), before);
}
