#include "cluster.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cluster_netlink.h"

/* The guest's first process makes it, and nothing else does. */
#define GUEST_SWITCH "/run/netns/softroce-switch"

#define MANAGEMENT_SUBNET 200

/* A network namespace, and sockets that act on it from outside. */
typedef struct place {
    int namespace;
    int route;
    int diag;
} place;

struct cluster {
    cluster_plan plan;
    place switches;
    place hosts[CLUSTER_HOSTS_MAX];
    unsigned island;
    bool is_dropping[CLUSTER_HOSTS_MAX][CLUSTER_RAILS_MAX];
};

static char problem[200];

const char *cluster_problem(void)
{
    return problem;
}

static bool succeeded(int error, const char *action, const char *name)
{
    if (error)
        snprintf(problem, sizeof problem, "cannot %s %s: %s", action, name, strerror(error));
    return error == 0;
}

static bool call_succeeded(int result, const char *action, const char *name)
{
    return succeeded(result < 0 ? errno : 0, action, name);
}

/* ---- Names and addresses ---- */

cluster_text cluster_nic_name(cable at)
{
    cluster_text name;
    snprintf(name.text, sizeof name.text, "n%dr%d", at.host, at.rail);
    return name;
}

static cluster_text numbered(const char *stem, int number)
{
    cluster_text name;
    snprintf(name.text, sizeof name.text, "%s%d", stem, number);
    return name;
}

static netlink_address address_on(const cluster *c, int subnet, int host)
{
    if (c->plan.ipv6)
        return (netlink_address){AF_INET6, 64, {0xfd, 0, 0, (uint8_t)subnet, [15] = host + 1}};
    return (netlink_address){AF_INET, 24, {10, (uint8_t)subnet, 0, host + 1}};
}

cluster_text cluster_management_address(const cluster *c, int host)
{
    return cluster_address(c, (cable){host, MANAGEMENT_SUBNET});
}

cluster_text cluster_address(const cluster *c, cable at)
{
    netlink_address address = address_on(c, at.rail, at.host);
    cluster_text text = {{0}};
    inet_ntop(address.family, address.bytes, text.text, sizeof text.text);
    return text;
}

/* ---- Faults ---- */

bool cluster_set_address(cluster *c, cable at, bool is_present)
{
    cluster_text name = cluster_nic_name(at);
    netlink_address address = address_on(c, at.rail, at.host);
    return succeeded(netlink_set_address(c->hosts[at.host].route, name.text, &address, is_present),
                     "change the address of", name.text);
}

bool cluster_set_alias(cluster *c, cable at, bool is_present)
{
    cluster_text name = cluster_nic_name(at);
    netlink_address address = address_on(c, 100 + at.host * CLUSTER_RAILS_MAX + at.rail, at.host);
    return succeeded(netlink_set_address(c->hosts[at.host].route, name.text, &address, is_present),
                     "change the alias of", name.text);
}

bool cluster_set_nic(cluster *c, cable at, bool is_up)
{
    cluster_text name = cluster_nic_name(at);
    if (!succeeded(netlink_set_up(c->hosts[at.host].route, name.text, is_up), "set", name.text))
        return false;
    /* A NIC that goes down loses its IPv6 addresses. */
    return !is_up || !c->plan.ipv6 || cluster_set_address(c, at, true);
}

bool cluster_set_port(cluster *c, cable at, bool is_up)
{
    cluster_text name = cluster_nic_name(at);
    return succeeded(netlink_set_up(c->switches.route, name.text, is_up), "set the port of",
                     name.text);
}

static bool plug_in(cluster *c, cable at)
{
    cluster_text name = cluster_nic_name(at);
    cluster_text bridge = numbered(c->island >> at.host & 1 ? "island" : "rail", at.rail);
    return succeeded(netlink_set_bridge(c->switches.route, name.text,
                                        c->is_dropping[at.host][at.rail] ? NULL : bridge.text),
                     "move the port of", name.text);
}

bool cluster_drop_all(cluster *c, cable at, bool is_dropping)
{
    c->is_dropping[at.host][at.rail] = is_dropping;
    return plug_in(c, at);
}

bool cluster_drop_inbound(cluster *c, cable at, bool is_dropping)
{
    cluster_text name = cluster_nic_name(at);
    return succeeded(netlink_set_delivery(c->switches.route, name.text, !is_dropping),
                     "filter the port of", name.text);
}

static bool set_bucket(cluster *c, cable at, uint32_t bytes_per_second, uint32_t bucket_bytes)
{
    /* The queue holds more than any sender's window, so that a slow rail loses nothing. */
    cluster_text name = cluster_nic_name(at);
    return succeeded(
        netlink_set_bucket(c->switches.route, name.text, bytes_per_second, bucket_bytes, 64U << 20),
        "put a token bucket (tbf) on", name.text);
}

bool cluster_drop_large_frames(cluster *c, cable at, bool is_dropping)
{
    /* Large frames that are queued already would block a smaller bucket for ever. */
    return set_bucket(c, at, 0, 0) && (!is_dropping || set_bucket(c, at, 125000000, 800));
}

bool cluster_limit_rate(cluster *c, cable at, int megabits_per_second)
{
    uint32_t bucket_bytes = (c->plan.large_bursts ? 128 : 16) * 1024;
    return set_bucket(c, at, (uint32_t)megabits_per_second * 125000, bucket_bytes);
}

bool cluster_set_address_retry(cluster *c, cable at, int milliseconds)
{
    cluster_text name = cluster_nic_name(at);
    return succeeded(netlink_set_neighbour_retry(c->hosts[at.host].route, name.text,
                                                 c->plan.ipv6 ? AF_INET6 : AF_INET,
                                                 (uint64_t)milliseconds),
                     "set the neighbour timer of", name.text);
}

bool cluster_queued_bytes(cluster *c, cable at, unsigned *bytes)
{
    cluster_text name = cluster_nic_name(at);
    return succeeded(netlink_queued_bytes(c->switches.route, name.text, bytes), "read the queue of",
                     name.text);
}

bool cluster_partition(cluster *c, unsigned island)
{
    c->island = island;
    for (int rail = 0; rail < c->plan.rails; rail++) {
        cluster_text offshore = numbered("island", rail);
        int error = netlink_add_bridge(c->switches.route, offshore.text);
        if (error != EEXIST && !succeeded(error, "make the bridge", offshore.text))
            return false;
        for (int host = 0; host < c->plan.hosts; host++)
            if (!plug_in(c, (cable){host, rail}))
                return false;
    }
    return true;
}

/* The host takes the other's addresses for its own, and has no socket for what it sends there. */
bool cluster_reject(cluster *c, int host, int other, bool is_rejecting)
{
    for (int rail = 0; rail < c->plan.rails; rail++) {
        cluster_text name = cluster_nic_name((cable){host, rail});
        netlink_address address = address_on(c, rail, other);
        int error =
            netlink_set_local_route(c->hosts[host].route, name.text, &address, is_rejecting);
        if (!succeeded(error, "change a route of", name.text))
            return false;
    }
    return true;
}

bool cluster_reset_connections(cluster *c, cable at, int *count)
{
    cluster_text name = cluster_nic_name(at);
    netlink_address address = address_on(c, at.rail, at.host);
    return succeeded(netlink_reset_connections(c->hosts[at.host].diag, &address, count),
                     "reset (SOCK_DESTROY) the connections of", name.text);
}

/* ---- Namespaces ---- */

static bool write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return call_succeeded(fd, "open", path);
    bool written = call_succeeded((int)write(fd, text, strlen(text)), "write", path);
    close(fd);
    return written;
}

static bool become_root_of_a_user_namespace(void)
{
    char users[32];
    char groups[32];
    snprintf(users, sizeof users, "0 %u 1", geteuid());
    snprintf(groups, sizeof groups, "0 %u 1", getegid());
    return call_succeeded(unshare(CLONE_NEWUSER), "make", "a user namespace") &&
           write_file("/proc/self/setgroups", "deny") && write_file("/proc/self/uid_map", users) &&
           write_file("/proc/self/gid_map", groups);
}

static bool hold_this_place(place *here)
{
    here->namespace = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    if (here->namespace < 0)
        return call_succeeded(-1, "open", "a network namespace");
    here->route = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (here->route < 0)
        return call_succeeded(-1, "open", "a netlink socket");
    /* Only a reset needs it, and says so if it is missing. */
    here->diag = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    return true;
}

static bool move_to_a_new_place(place *made)
{
    int result = unshare(CLONE_NEWNET);
    if (result != 0 && errno == EPERM) {
        if (!become_root_of_a_user_namespace())
            return false;
        result = unshare(CLONE_NEWNET);
    }
    return call_succeeded(result, "make", "a network namespace") && hold_this_place(made) &&
           succeeded(netlink_set_up(made->route, "lo", true), "set", "lo");
}

static void leave_place(const place *held)
{
    const int fds[] = {held->namespace, held->route, held->diag};
    for (int i = 0; i < 3; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

bool cluster_enter(const cluster *c, int host)
{
    return call_succeeded(setns(c->hosts[host].namespace, CLONE_NEWNET), "enter", "a host");
}

int cluster_namespace(const cluster *c, int host)
{
    return c->hosts[host].namespace;
}

/* ---- Building ---- */

/* `index` differs from any at the switches: with one index at both ends of a cable, the kernel
 * reports a lost carrier up to a second late. */
static bool lay_cable(cluster *c, int host, const char *nic, int index, const char *port,
                      netlink_address address)
{
    int route = c->hosts[host].route;
    return succeeded(netlink_add_veth(route, nic, index, port, c->switches.namespace),
                     "make the veth", nic) &&
           succeeded(netlink_set_up(c->switches.route, port, true), "set the port", port) &&
           succeeded(netlink_set_up(route, nic, true), "set", nic) &&
           succeeded(netlink_set_address(route, nic, &address, true), "give an address to", nic);
}

static bool build_host(cluster *c, int host)
{
    if (c->plan.decoys) {
        cluster_text docker = numbered("docker", host);
        cluster_text dead_end = numbered("deadend", host);
        if (!lay_cable(c, host, "docker0", 254, docker.text, address_on(c, 17, 0)) ||
            !lay_cable(c, host, "deadend", 255, dead_end.text, address_on(c, 18, host)))
            return false;
    }
    for (int rail = 0; rail < c->plan.rails; rail++) {
        cable at = {host, rail};
        cluster_text name = cluster_nic_name(at);
        if (!lay_cable(c, host, name.text, 256 + rail, name.text, address_on(c, rail, host)) ||
            !cluster_drop_all(c, at, false))
            return false;
    }
    return true;
}

static bool build_management(cluster *c)
{
    const char *name = CLUSTER_MANAGEMENT_NIC;
    int route = c->switches.route;
    netlink_address own = address_on(c, MANAGEMENT_SUBNET, CLUSTER_HOSTS_MAX);
    if (!succeeded(netlink_add_bridge(route, name), "make the bridge", name) ||
        !succeeded(netlink_set_address(route, name, &own, true), "give an address to", name))
        return false;
    for (int host = 0; host < c->plan.hosts; host++) {
        cluster_text port = numbered(name, host);
        if (!lay_cable(c, host, name, 253, port.text, address_on(c, MANAGEMENT_SUBNET, host)) ||
            !succeeded(netlink_set_bridge(route, port.text, name), "plug in", port.text))
            return false;
    }
    return true;
}

static bool build(cluster *c)
{
    for (int host = 0; host < c->plan.hosts; host++)
        if (!move_to_a_new_place(&c->hosts[host]))
            return false;
    if (!move_to_a_new_place(&c->switches))
        return false;

    for (int rail = 0; rail < c->plan.rails; rail++) {
        cluster_text name = numbered("rail", rail);
        if (!succeeded(netlink_add_bridge(c->switches.route, name.text), "make the bridge",
                       name.text))
            return false;
    }
    for (int host = 0; host < c->plan.hosts; host++)
        if (!build_host(c, host))
            return false;
    return !c->plan.management || build_management(c);
}

static bool mend(cluster *c, cable at)
{
    return cluster_set_alias(c, at, false) && cluster_set_address(c, at, true) &&
           cluster_drop_all(c, at, false) && cluster_drop_inbound(c, at, false) &&
           cluster_limit_rate(c, at, 0) && cluster_set_port(c, at, true) &&
           cluster_set_nic(c, at, true);
}

static bool take_over_guest(cluster *c)
{
    int switches = open(GUEST_SWITCH, O_RDONLY | O_CLOEXEC);
    if (switches < 0)
        return call_succeeded(-1, "find", "the Soft-RoCE guest's switch");

    bool is_held = true;
    for (int host = 0; host < c->plan.hosts && is_held; host++)
        is_held = hold_this_place(&c->hosts[host]);
    is_held = is_held && call_succeeded(setns(switches, CLONE_NEWNET), "enter", "the switch") &&
              hold_this_place(&c->switches) && cluster_enter(c, 0);
    close(switches);

    for (int host = 0; host < c->plan.hosts && is_held; host++)
        for (int rail = 0; rail < c->plan.rails && is_held; rail++)
            is_held = mend(c, (cable){host, rail});
    return is_held;
}

static cluster *open_with(const cluster_plan *plan, bool (*set_up)(cluster *c))
{
    bool fits = plan->hosts >= 1 && plan->hosts <= CLUSTER_HOSTS_MAX && plan->rails >= 1 &&
                plan->rails <= CLUSTER_RAILS_MAX;
    cluster *c = fits ? malloc(sizeof *c) : NULL;
    if (!c) {
        succeeded(fits ? ENOMEM : EINVAL, "make", "such a cluster");
        return NULL;
    }

    *c = (cluster){.plan = *plan, .switches = {-1, -1, -1}};
    for (int host = 0; host < CLUSTER_HOSTS_MAX; host++)
        c->hosts[host] = c->switches;
    if (set_up(c))
        return c;
    cluster_close(c);
    return NULL;
}

cluster *cluster_open(const cluster_plan *plan)
{
    return open_with(plan, build);
}

cluster *cluster_open_softroce(const cluster_plan *plan)
{
    return open_with(plan, take_over_guest);
}

bool cluster_is_softroce_guest(void)
{
    return access(GUEST_SWITCH, F_OK) == 0;
}

void cluster_close(cluster *c)
{
    leave_place(&c->switches);
    for (int host = 0; host < CLUSTER_HOSTS_MAX; host++)
        leave_place(&c->hosts[host]);
    free(c);
}
