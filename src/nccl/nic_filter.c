#include "nccl/nic_filter.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "nccl/report.h"

#define SEPARATORS ", \t\r\n"

/* Steps over the mark, if it comes next. */
static bool take_mark(const char **filter, char mark)
{
    *filter += strspn(*filter, SEPARATORS);
    bool is_there = **filter == mark;
    *filter += is_there;
    return is_there;
}

bool nic_filter_passes(const char *filter, const char *name)
{
    bool excludes = take_mark(&filter, '^');
    bool is_exact = take_mark(&filter, '=');
    bool is_empty = true;
    for (;; filter += strcspn(filter, SEPARATORS)) {
        filter += strspn(filter, SEPARATORS);
        if (!*filter)
            return is_empty || excludes;
        size_t length = strcspn(filter, SEPARATORS ":");
        if (length && strncasecmp(filter, name, length) == 0 && !(is_exact && name[length]))
            return !excludes;
        is_empty = false;
    }
}

/* The list is of the form "=a,b", so that it is a filter for its own names. */
static void add_once(rail_choice *list, const char *name)
{
    size_t used = strlen(list->names);
    if (!used || !nic_filter_passes(list->names, name))
        snprintf(list->names + used, sizeof list->names - used, "%c%s", used ? ',' : '=', name);
}

static bool can_be_a_rail(const struct ifaddrs *entry)
{
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    return (family == AF_INET || family == AF_INET6) && (entry->ifa_flags & IFF_UP);
}

/* Not from belay_get_nic_info, whose list is short for a host that runs many containers. */
static ncclResult_t choose_interfaces(const char *filter, rail_choice *chosen)
{
    struct ifaddrs *entries = NULL;
    if (getifaddrs(&entries) != 0)
        return report_refusal(ncclSystemError, "cannot list the network interfaces: %s",
                              strerror(errno));

    rail_choice all = {0};
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        char name[IF_NAMESIZE];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
        if (!can_be_a_rail(entry))
            continue;
        add_once(&all, name);
        if (nic_filter_passes(filter, name))
            add_once(chosen, name);
    }
    freeifaddrs(entries);
    if (chosen->names[0])
        return ncclSuccess;
    return report_refusal(ncclInvalidArgument,
                          "NCCL_SOCKET_IFNAME: \"%.200s\" leaves no interface; there are %s",
                          filter, all.names + 1);
}

static void choose_rdma_devices(const char *filter, rail_choice *chosen)
{
    belay_nic_info nic = {.size = sizeof nic};
    for (int i = 0; belay_get_nic_info(i, &nic) == BELAY_OK; i++) {
        if (strcmp(nic.transport, "verbs") != 0 || !nic_filter_passes(filter, nic.name))
            continue;
        add_once(chosen, nic.name);
        chosen->has_rdma = true;
    }
}

ncclResult_t nic_filter_choose(const char *interface_filter, const char *rdma_filter,
                               rail_choice *choice)
{
    rail_choice chosen = {0};
    /* Without a filter none need be named: Belay then uses all, as long as one device is. */
    ncclResult_t result =
        *interface_filter ? choose_interfaces(interface_filter, &chosen) : ncclSuccess;
    if (result != ncclSuccess)
        return result;
    if (rdma_filter)
        choose_rdma_devices(rdma_filter, &chosen);

    choice->has_rdma = chosen.has_rdma;
    snprintf(choice->names, sizeof choice->names, "%s", chosen.names[0] ? chosen.names + 1 : "all");
    return ncclSuccess;
}
