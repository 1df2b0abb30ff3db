/* The kernel's events for the loopback interface of a network namespace that the test makes. */
#include <arpa/inet.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "harness/check.h"
#include "unit/on_loop.h"
#include "watchdog/netlink.h"

typedef struct ear {
    netlink_listener listener;
    atomic_int changes;
    atomic_bool is_up;
} ear;

static const nic_list nics = {
    .count = 3,
    .nics = {{.name = "lo0", .transport = TRANSPORT_TCP, .address = {4, 8, {127, 0, 0, 1}}},
             {.name = "lo", .transport = TRANSPORT_TCP, .address = {4, 8, {127, 0, 0, 1}}},
             {.name = "lo", .transport = TRANSPORT_VERBS, .address = {4, 8, {127, 0, 0, 1}}}},
};

static void change_loopback(unsigned long what, struct ifreq request)
{
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    request.ifr_name[0] = 'l';
    request.ifr_name[1] = 'o';
    expect(fd >= 0 && ioctl(fd, what, &request) == 0);
    close(fd);
}

static void set_up(bool is_up)
{
    change_loopback(SIOCSIFFLAGS, (struct ifreq){.ifr_flags = is_up ? IFF_UP : 0});
}

static void set_address(uint32_t address)
{
    union {
        struct sockaddr_in ipv4;
        struct sockaddr any;
    } given = {.ipv4 = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(address)}};
    change_loopback(SIOCSIFADDR, (struct ifreq){.ifr_addr = given.any});
}

static void on_change(netlink_listener *listener, int nic, bool is_up)
{
    ear *self = container_of(listener, ear, listener);
    expect_equal(nic, 1);
    expect(is_up != self->is_up);
    self->is_up = is_up;
    self->changes++;
}

static void start_listening(void *arg)
{
    ear *self = arg;
    self->listener = (netlink_listener){.nics = &nics, .changed = on_change};
    self->is_up = true;
    expect_equal(netlink_listen(&self->listener), BELAY_OK);
}

static void stop_listening(void *arg)
{
    netlink_stop(&((ear *)arg)->listener);
}

static void enter_a_namespace(void)
{
    if (unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0)
        skip("cannot make a network namespace");
    set_up(true);
    expect_equal(loops_start(), BELAY_OK);
}

TEST_WITHIN(an_interface_is_up_while_it_has_a_carrier_and_its_address, 20)
{
    static ear one;
    enter_a_namespace();
    on_loop(start_listening, &one);

    set_up(false);
    wait_until(one.changes == 1);
    set_up(true);
    wait_until(one.changes == 2);

    set_address(INADDR_LOOPBACK + 1);
    wait_until(one.changes == 3);
    set_address(INADDR_LOOPBACK);
    wait_until(one.changes == 4);
    on_loop(stop_listening, &one);
}

TEST_WITHIN(listeners_share_one_socket_which_the_last_closes, 20)
{
    static ear one;
    static ear other;
    enter_a_namespace();
    int before = count_descriptors();
    on_loop(start_listening, &one);
    on_loop(start_listening, &other);
    expect_equal(count_descriptors(), before + 1);

    set_up(false);
    wait_until(one.changes == 1 && other.changes == 1);
    on_loop(stop_listening, &one);
    set_up(true);
    wait_until(other.changes == 2);
    expect_equal(one.changes, 1);

    on_loop(stop_listening, &other);
    expect_equal(count_descriptors(), before);
}
