#include "watchdog/netlink.h"

#include <errno.h>
#include <net/if.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* After net/if.h, to which it adds IFF_LOWER_UP. */
#include <linux/if.h>
#include <linux/rtnetlink.h>

#include "progress/loop.h"
#include "util/fd.h"
#include "util/refusal.h"

#define READS_MAX 64

static list_node listeners = LIST_EMPTY(listeners);
static int socket_fd = -1;
static struct event readable;
static bool knows_of_forks;

static void forget_in_child(void)
{
    list_init(&listeners);
    socket_fd = -1;
}

static bool is_up(const netlink_listener *listener, uint32_t nic)
{
    return !((listener->without_carrier | listener->without_address) >> nic & 1);
}

static void mark(netlink_listener *listener, uint32_t *lacking, uint32_t nic, bool has_it)
{
    bool was_up = is_up(listener, nic);
    *lacking = has_it ? *lacking & ~(1U << nic) : *lacking | 1U << nic;
    if (is_up(listener, nic) != was_up)
        listener->changed(listener, (int)nic, !was_up);
}

/* An address may carry a label, as in "eth0:1". */
static bool is_on_interface(const nic *nic, const char *name)
{
    size_t length = strcspn(nic->name, ":");
    return nic->transport == TRANSPORT_TCP && strlen(name) == length &&
           memcmp(nic->name, name, length) == 0;
}

/* With an address, the news is of that address; without, of the carrier. */
static void announce(const char *name, const void *address, size_t address_bytes, bool has_it)
{
    list_each (node, &listeners) {
        netlink_listener *listener = container_of(node, netlink_listener, node);
        for (uint32_t i = 0; i < listener->nics->count; i++) {
            const nic *nic = &listener->nics->nics[i];
            if (!is_on_interface(nic, name))
                continue;
            if (!address)
                mark(listener, &listener->without_carrier, i, has_it);
            else if (address_bytes == (nic->address.version == 4 ? 4 : 16) &&
                     memcmp(address, nic->address.bytes, address_bytes) == 0)
                mark(listener, &listener->without_address, i, has_it);
        }
    }
}

static struct rtattr *find_attribute(struct rtattr *attribute, int bytes, unsigned type)
{
    for (; RTA_OK(attribute, bytes); attribute = RTA_NEXT(attribute, bytes))
        if (attribute->rta_type == type)
            return attribute;
    return NULL;
}

static void take_link(struct nlmsghdr *header)
{
    struct ifinfomsg *link = NLMSG_DATA(header);
    /* A bridge sends such messages too, about its ports. */
    if (header->nlmsg_len < NLMSG_SPACE(sizeof *link) || link->ifi_family != AF_UNSPEC)
        return;
    struct rtattr *name = find_attribute(IFLA_RTA(link), (int)IFLA_PAYLOAD(header), IFLA_IFNAME);
    if (!name || !memchr(RTA_DATA(name), 0, RTA_PAYLOAD(name)))
        return;

    /* IFF_RUNNING may trail the carrier by a second. */
    unsigned needed = IFF_UP | IFF_LOWER_UP;
    announce(RTA_DATA(name), NULL, 0,
             header->nlmsg_type == RTM_NEWLINK && (link->ifi_flags & needed) == needed);
}

static void take_address(struct nlmsghdr *header)
{
    struct ifaddrmsg *news = NLMSG_DATA(header);
    if (header->nlmsg_len < NLMSG_SPACE(sizeof *news))
        return;

    /* On a point-to-point link, IFA_ADDRESS is the other end's. */
    struct rtattr *address = find_attribute(IFA_RTA(news), (int)IFA_PAYLOAD(header), IFA_LOCAL);
    if (!address)
        address = find_attribute(IFA_RTA(news), (int)IFA_PAYLOAD(header), IFA_ADDRESS);
    struct ifreq interface = {.ifr_ifindex = (int)news->ifa_index};
    if (!address || ioctl(socket_fd, SIOCGIFNAME, &interface) != 0)
        return;

    announce(interface.ifr_name, RTA_DATA(address), RTA_PAYLOAD(address),
             header->nlmsg_type == RTM_NEWADDR && !(news->ifa_flags & IFA_F_TENTATIVE));
}

/* Events were lost. Up is the safe guess: the links find a dead rail by themselves, only later. */
static void assume_all_up(void)
{
    list_each (node, &listeners) {
        netlink_listener *listener = container_of(node, netlink_listener, node);
        for (uint32_t i = 0; i < listener->nics->count; i++) {
            mark(listener, &listener->without_carrier, i, true);
            mark(listener, &listener->without_address, i, true);
        }
    }
}

static void take_messages(struct nlmsghdr *header, ssize_t bytes)
{
    for (; NLMSG_OK(header, bytes); header = NLMSG_NEXT(header, bytes)) {
        if (header->nlmsg_type == RTM_NEWLINK || header->nlmsg_type == RTM_DELLINK)
            take_link(header);
        else if (header->nlmsg_type == RTM_NEWADDR || header->nlmsg_type == RTM_DELADDR)
            take_address(header);
    }
}

static void on_readable(evutil_socket_t fd, short events, void *arg)
{
    (void)events;
    (void)arg;
    static bool has_lost_events;
    static struct nlmsghdr buffer[2048];
    for (int reads = 0; reads < READS_MAX || has_lost_events; reads++) {
        struct sockaddr_nl sender = {0};
        socklen_t length = sizeof sender;
        ssize_t got = recvfrom(fd, buffer, sizeof buffer, 0, (struct sockaddr *)&sender, &length);
        if (got < 0 && errno != ENOBUFS)
            break;
        if (got < 0)
            has_lost_events = true;
        else if (sender.nl_pid == 0)
            take_messages(buffer, got);
    }

    /* Only now, since what was still queued is older than what was lost. */
    if (has_lost_events)
        assume_all_up();
    has_lost_events = false;
}

static belay_status open_socket(void)
{
    if (!knows_of_forks && pthread_atfork(NULL, NULL, forget_in_child) != 0)
        return refuse(BELAY_ERR_SYSTEM, "cannot register a fork handler: out of memory");
    knows_of_forks = true;

    struct sockaddr_nl groups = {
        .nl_family = AF_NETLINK,
        .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
    };
    int fd = fd_adopt(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
    if (fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof groups) != 0 ||
        event_assign(&readable, loop_base(LOOP_CONTROL), fd, EV_READ | EV_PERSIST, on_readable,
                     NULL) != 0 ||
        event_add(&readable, NULL) != 0) {
        fd_close(&fd);
        return refuse_errno("listen for network interface events");
    }
    socket_fd = fd;
    return BELAY_OK;
}

belay_status netlink_listen(netlink_listener *listener)
{
    belay_status status = socket_fd < 0 ? open_socket() : BELAY_OK;
    if (status == BELAY_OK)
        list_append(&listeners, &listener->node);
    return status;
}

void netlink_stop(netlink_listener *listener)
{
    if (!listener->node.next)
        return;

    list_remove(&listener->node);
    listener->node.next = NULL;
    if (list_is_empty(&listeners)) {
        event_del(&readable);
        fd_close(&socket_fd);
    }
}
