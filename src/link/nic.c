#include "link/nic.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "transport/interfaces.h"
#include "transport/verbs.h"
#include "util/refusal.h"

#define SEPARATORS ", \t\r\n"
#define RDMA_PORTS_SEEN_MAX 64
/* The rest of the list is kept for interfaces. */
#define RDMA_PORTS_MAX (NICS_MAX - 5)

/* ---- Names ---- */

/* Moves *list to its next name and returns that name's length; 0 at the end. */
static size_t next_name(const char **list)
{
    *list += strspn(*list, SEPARATORS);
    return strcspn(*list, SEPARATORS);
}

static bool is_named(const char *name, const char *text, size_t length)
{
    return strlen(name) == length && strncasecmp(name, text, length) == 0;
}

static bool has_name(const char *list, const char *name)
{
    for (size_t length; (length = next_name(&list)); list += length)
        if (is_named(name, list, length))
            return true;
    return false;
}

typedef struct name_search {
    const char *text;
    size_t length;
    bool is_found;
    char others[256];
} name_search;

static void consider(name_search *search, const char *name)
{
    size_t used = strlen(search->others);
    search->is_found |= is_named(name, search->text, search->length);
    snprintf(search->others + used, sizeof search->others - used, "%s%s", used ? ", " : "", name);
}

static void consider_rdma_devices(name_search *search)
{
    DIR *devices = opendir("/sys/class/infiniband");
    if (!devices)
        return;
    for (const struct dirent *entry; (entry = readdir(devices));)
        if (entry->d_name[0] != '.')
            consider(search, entry->d_name);
    closedir(devices);
}

/* Also says whether any of the names is an interface's. */
static belay_status check_names(const char *names, bool *has_interface)
{
    *has_interface = false;
    if (!next_name(&names))
        return BELAY_OK;
    struct if_nameindex *interfaces = if_nameindex();
    if (!interfaces)
        return refuse_errno("list the network interfaces");

    belay_status status = BELAY_OK;
    for (size_t length; status == BELAY_OK && (length = next_name(&names)); names += length) {
        name_search search = {.text = names, .length = length};
        for (const struct if_nameindex *entry = interfaces; entry->if_name; entry++)
            consider(&search, entry->if_name);
        *has_interface |= search.is_found;
        if (!search.is_found)
            consider_rdma_devices(&search);
        if (!search.is_found)
            status = refuse(BELAY_ERR_INVALID, "no interface \"%.*s\"; there are %s", (int)length,
                            names, search.others);
    }
    if_freenameindex(interfaces);
    return status;
}

belay_status nics_check_names(const char *names)
{
    bool has_interface = false;
    return check_names(names, &has_interface);
}

/* ---- The list ---- */

static void add_rdma_ports(const char *names, nic_list *found)
{
    verbs_port ports[RDMA_PORTS_SEEN_MAX];
    int count = verbs_list_ports(ports, RDMA_PORTS_SEEN_MAX);
    bool takes_all = !next_name(&names);
    for (int i = 0; i < count && found->count < RDMA_PORTS_MAX; i++)
        if (takes_all ? ports[i].is_up : has_name(names, ports[i].nic.name))
            found->nics[found->count++] = ports[i].nic;
}

static void add_interface(nic_list *found, const interface_address *entry)
{
    nic *added = &found->nics[found->count++];
    added->transport = TRANSPORT_TCP;
    added->address = entry->address;
    snprintf(added->name, sizeof added->name, "%s", entry->name);
}

/* The lower, the surer its place in a full list: each live interface's first address, then their
 * other addresses, then interfaces that have no carrier yet. */
#define TIERS 4

static int tier_of(const interface_table *table, int index)
{
    const interface_address *entry = &table->entries[index];
    bool is_first = true;
    for (int i = 0; i < index; i++)
        is_first &= strcmp(table->entries[i].name, entry->name) != 0;
    return (entry->has_carrier ? 0 : 2) + (is_first ? 0 : 1);
}

/* names is NULL for all. */
static void add_interfaces(const interface_table *table, const char *names, nic_list *found)
{
    for (int tier = 0; tier < TIERS; tier++) {
        for (int i = 0; i < table->count && found->count < NICS_MAX - 1; i++) {
            const interface_address *entry = &table->entries[i];
            if (!address_is_loopback(&entry->address) && tier_of(table, i) == tier &&
                (!names || has_name(names, entry->name)))
                add_interface(found, entry);
        }
    }
    for (int i = 0; i < table->count; i++) {
        if (address_is_loopback(&table->entries[i].address)) {
            add_interface(found, &table->entries[i]);
            return;
        }
    }
}

belay_status nics_find(const char *names, unsigned transports, nic_list *found)
{
    bool has_interface = false;
    belay_status status = check_names(names, &has_interface);
    if (status != BELAY_OK)
        return status;
    interface_table table;
    if (!interfaces_read(&table))
        return refuse_errno("list the network interfaces");

    memset(found, 0, sizeof *found);
    if (transports & (1U << TRANSPORT_VERBS))
        add_rdma_ports(names, found);
    add_interfaces(&table, has_interface ? names : NULL, found);
    return BELAY_OK;
}
