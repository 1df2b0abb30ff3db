#include "cluster_netlink.h"

#include <errno.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <linux/inet_diag.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/veth.h>

#define CONNECTIONS_MAX 256

typedef union request {
    struct nlmsghdr header;
    char bytes[512]; /* twice the largest below */
} request;

typedef union reply {
    struct nlmsghdr header;
    char bytes[32768];
} reply;

static void append(request *r, const void *data, size_t length)
{
    memcpy(r->bytes + r->header.nlmsg_len, data, length);
    r->header.nlmsg_len += NLMSG_ALIGN(length);
}

static void begin(request *r, uint16_t type, uint16_t flags, const void *body, size_t length)
{
    memset(r, 0, sizeof *r);
    r->header.nlmsg_len = NLMSG_HDRLEN;
    r->header.nlmsg_type = type;
    r->header.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    append(r, body, length);
}

static void put(request *r, uint16_t type, const void *data, size_t length)
{
    struct rtattr attribute = {.rta_len = (uint16_t)RTA_LENGTH(length), .rta_type = type};
    append(r, &attribute, sizeof attribute);
    append(r, data, length);
}

static void put_text(request *r, uint16_t type, const char *text)
{
    put(r, type, text, strlen(text) + 1);
}

static uint32_t open_nest(request *r, uint16_t type)
{
    uint32_t start = r->header.nlmsg_len;
    put(r, type, "", 0);
    return start;
}

static void close_nest(request *r, uint32_t start)
{
    uint16_t length = (uint16_t)(r->header.nlmsg_len - start);
    memcpy(r->bytes + start, &length, sizeof length);
}

/* Sends the request and reads to the end of its answer. `each`, if given, sees the items. */
static int converse(int fd, const request *r, void (*each)(const struct nlmsghdr *item, void *arg),
                    void *arg)
{
    if (send(fd, r, r->header.nlmsg_len, 0) < 0)
        return errno;
    for (;;) {
        reply answer;
        ssize_t left = recv(fd, &answer, sizeof answer, 0);
        if (left < 0 && errno != EINTR)
            return errno;
        for (struct nlmsghdr *m = &answer.header; NLMSG_OK(m, left); m = NLMSG_NEXT(m, left)) {
            if (m->nlmsg_type == NLMSG_ERROR || m->nlmsg_type == NLMSG_DONE)
                return -*(const int *)NLMSG_DATA(m);
            if (each)
                each(m, arg);
        }
    }
}

static int ask(int fd, const request *r)
{
    return converse(fd, r, NULL, NULL);
}

static void begin_link(request *r, uint16_t flags, const char *name, struct ifinfomsg link)
{
    begin(r, RTM_NEWLINK, flags, &link, sizeof link);
    put_text(r, IFLA_IFNAME, name);
}

int netlink_find(int route, const char *name, int *index)
{
    struct ifreq question = {0};
    snprintf(question.ifr_name, sizeof question.ifr_name, "%s", name);
    if (ioctl(route, SIOCGIFINDEX, &question) != 0)
        return errno;
    *index = question.ifr_ifindex;
    return 0;
}

int netlink_add_bridge(int route, const char *name)
{
    request r;
    begin_link(&r, NLM_F_CREATE | NLM_F_EXCL, name,
               (struct ifinfomsg){.ifi_flags = IFF_UP, .ifi_change = IFF_UP});
    uint32_t info = open_nest(&r, IFLA_LINKINFO);
    put_text(&r, IFLA_INFO_KIND, "bridge");
    close_nest(&r, info);
    return ask(route, &r);
}

int netlink_add_veth(int route, const char *name, int index, const char *far_name,
                     int far_namespace)
{
    request r;
    begin_link(&r, NLM_F_CREATE | NLM_F_EXCL, name, (struct ifinfomsg){.ifi_index = index});
    uint32_t info = open_nest(&r, IFLA_LINKINFO);
    put_text(&r, IFLA_INFO_KIND, "veth");
    uint32_t data = open_nest(&r, IFLA_INFO_DATA);
    uint32_t peer = open_nest(&r, VETH_INFO_PEER);
    append(&r, &(struct ifinfomsg){0}, sizeof(struct ifinfomsg));
    put_text(&r, IFLA_IFNAME, far_name);
    put(&r, IFLA_NET_NS_FD, &far_namespace, sizeof far_namespace);
    close_nest(&r, peer);
    close_nest(&r, data);
    close_nest(&r, info);
    return ask(route, &r);
}

int netlink_set_up(int route, const char *name, bool is_up)
{
    request r;
    begin_link(&r, 0, name,
               (struct ifinfomsg){.ifi_flags = is_up ? IFF_UP : 0, .ifi_change = IFF_UP});
    return ask(route, &r);
}

int netlink_set_bridge(int route, const char *port, const char *bridge)
{
    int index = 0;
    int error = bridge ? netlink_find(route, bridge, &index) : 0;
    if (error)
        return error;

    request r;
    begin_link(&r, 0, port, (struct ifinfomsg){0});
    put(&r, IFLA_MASTER, &index, sizeof index);
    return ask(route, &r);
}

/* A port that the bridge neither floods nor knows an address of gets nothing. */
int netlink_set_delivery(int route, const char *port, bool delivers)
{
    request r;
    begin_link(&r, 0, port, (struct ifinfomsg){0});
    uint32_t info = open_nest(&r, IFLA_LINKINFO);
    uint32_t data = open_nest(&r, IFLA_INFO_SLAVE_DATA);
    put(&r, IFLA_BRPORT_LEARNING, &delivers, 1);
    put(&r, IFLA_BRPORT_UNICAST_FLOOD, &delivers, 1);
    put(&r, IFLA_BRPORT_MCAST_FLOOD, &delivers, 1);
    put(&r, IFLA_BRPORT_BCAST_FLOOD, &delivers, 1);
    put(&r, IFLA_BRPORT_FLUSH, "", 0);
    close_nest(&r, data);
    close_nest(&r, info);
    return ask(route, &r);
}

static size_t address_length(const netlink_address *address)
{
    return address->family == AF_INET ? 4 : 16;
}

int netlink_set_address(int route, const char *name, const netlink_address *address,
                        bool is_present)
{
    int index = 0;
    int error = netlink_find(route, name, &index);
    if (error)
        return error;

    struct ifaddrmsg body = {.ifa_family = (uint8_t)address->family,
                             .ifa_prefixlen = (uint8_t)address->prefix_bits,
                             .ifa_flags = address->family == AF_INET6 ? IFA_F_NODAD : 0,
                             .ifa_index = (uint32_t)index};
    request r;
    begin(&r, is_present ? RTM_NEWADDR : RTM_DELADDR, is_present ? NLM_F_CREATE | NLM_F_EXCL : 0,
          &body, sizeof body);
    put(&r, IFA_LOCAL, address->bytes, address_length(address));
    error = ask(route, &r);
    return error == (is_present ? EEXIST : EADDRNOTAVAIL) ? 0 : error;
}

int netlink_set_local_route(int route, const char *name, const netlink_address *address,
                            bool is_present)
{
    int index = 0;
    int error = netlink_find(route, name, &index);
    if (error)
        return error;

    struct rtmsg body = {.rtm_family = (uint8_t)address->family,
                         .rtm_dst_len = (uint8_t)(8 * address_length(address)),
                         .rtm_table = RT_TABLE_LOCAL,
                         .rtm_protocol = RTPROT_STATIC,
                         .rtm_scope = RT_SCOPE_HOST,
                         .rtm_type = RTN_LOCAL};
    request r;
    begin(&r, is_present ? RTM_NEWROUTE : RTM_DELROUTE, is_present ? NLM_F_CREATE : 0, &body,
          sizeof body);
    put(&r, RTA_DST, address->bytes, address_length(address));
    put(&r, RTA_OIF, &index, sizeof index);
    return ask(route, &r);
}

int netlink_set_neighbour_retry(int route, const char *name, int family, uint64_t milliseconds)
{
    int index = 0;
    int error = netlink_find(route, name, &index);
    if (error)
        return error;

    request r;
    begin(&r, RTM_SETNEIGHTBL, 0, &(struct ndtmsg){.ndtm_family = (uint8_t)family},
          sizeof(struct ndtmsg));
    put_text(&r, NDTA_NAME, family == AF_INET ? "arp_cache" : "ndisc_cache");
    uint32_t parameters = open_nest(&r, NDTA_PARMS);
    put(&r, NDTPA_IFINDEX, &index, sizeof index);
    put(&r, NDTPA_RETRANS_TIME, &milliseconds, sizeof milliseconds);
    close_nest(&r, parameters);
    return ask(route, &r);
}

int netlink_set_bucket(int route, const char *name, uint32_t bytes_per_second,
                       uint32_t bucket_bytes, uint32_t queue_bytes)
{
    struct tcmsg body = {.tcm_parent = TC_H_ROOT};
    int error = netlink_find(route, name, &body.tcm_ifindex);
    if (error)
        return error;

    request r;
    if (bytes_per_second == 0) {
        begin(&r, RTM_DELQDISC, 0, &body, sizeof body);
        error = ask(route, &r);
        return error == ENOENT ? 0 : error;
    }

    struct tc_tbf_qopt options = {
        .rate = {.rate = bytes_per_second, .linklayer = TC_LINKLAYER_ETHERNET},
        .limit = queue_bytes};
    begin(&r, RTM_NEWQDISC, NLM_F_CREATE | NLM_F_REPLACE, &body, sizeof body);
    put_text(&r, TCA_KIND, "tbf");
    uint32_t nest = open_nest(&r, TCA_OPTIONS);
    put(&r, TCA_TBF_PARMS, &options, sizeof options);
    put(&r, TCA_TBF_BURST, &bucket_bytes, sizeof bucket_bytes);
    close_nest(&r, nest);
    return ask(route, &r);
}

typedef struct queue_search {
    int index;
    uint32_t bytes;
} queue_search;

static void read_backlog(const struct nlmsghdr *item, void *arg)
{
    const struct tcmsg *queue = NLMSG_DATA(item);
    queue_search *search = arg;
    if (queue->tcm_ifindex != search->index || queue->tcm_parent != TC_H_ROOT)
        return;
    int left = (int)TCA_PAYLOAD(item);
    for (const struct rtattr *a = TCA_RTA(queue); RTA_OK(a, left); a = RTA_NEXT(a, left))
        if (a->rta_type == TCA_STATS)
            memcpy(&search->bytes, (const char *)RTA_DATA(a) + offsetof(struct tc_stats, backlog),
                   sizeof search->bytes);
}

int netlink_queued_bytes(int route, const char *name, uint32_t *bytes)
{
    queue_search search = {0};
    int error = netlink_find(route, name, &search.index);
    if (error)
        return error;

    request r;
    begin(&r, RTM_GETQDISC, NLM_F_DUMP, &(struct tcmsg){0}, sizeof(struct tcmsg));
    error = converse(route, &r, read_backlog, &search);
    *bytes = search.bytes;
    return error;
}

typedef struct connection_list {
    const netlink_address *local;
    int count;
    struct inet_diag_req_v2 found[CONNECTIONS_MAX];
} connection_list;

static void collect_connection(const struct nlmsghdr *item, void *arg)
{
    const struct inet_diag_msg *socket = NLMSG_DATA(item);
    connection_list *list = arg;
    const uint8_t *source = (const uint8_t *)socket->id.idiag_src;
    if (socket->idiag_family != list->local->family) {
        if (!IN6_IS_ADDR_V4MAPPED(socket->id.idiag_src))
            return;
        source += 12;
    }
    if (memcmp(source, list->local->bytes, address_length(list->local)) == 0 &&
        list->count < CONNECTIONS_MAX)
        list->found[list->count++] = (struct inet_diag_req_v2){
            .sdiag_family = socket->idiag_family, .sdiag_protocol = IPPROTO_TCP, .id = socket->id};
}

static int list_connections(int diag, uint8_t family, connection_list *list)
{
    struct inet_diag_req_v2 body = {.sdiag_family = family,
                                    .sdiag_protocol = IPPROTO_TCP,
                                    .idiag_states = 1U << TCP_ESTABLISHED};
    request r;
    begin(&r, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &body, sizeof body);
    return converse(diag, &r, collect_connection, list);
}

int netlink_reset_connections(int diag, const netlink_address *local, int *count)
{
    /* An IPv6 listener also accepts IPv4. */
    connection_list list = {.local = local};
    int error = list_connections(diag, AF_INET6, &list);
    if (!error && local->family == AF_INET)
        error = list_connections(diag, AF_INET, &list);

    *count = 0;
    for (int i = 0; i < list.count && !error; i++) {
        request r;
        begin(&r, SOCK_DESTROY, 0, &list.found[i], sizeof list.found[i]);
        error = ask(diag, &r);
        *count += error == 0;
        if (error == ENOENT || error == ESTALE)
            error = 0;
    }
    return error;
}
