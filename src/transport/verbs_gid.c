#include "transport/verbs_gid.h"

#include <string.h>

static bool is_ipv4(const struct ibv_gid_entry *entry)
{
    static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};
    return entry->gid_type != IBV_GID_TYPE_IB && memcmp(entry->gid.raw, mapped, sizeof mapped) == 0;
}

static bool is_link_local(const struct ibv_gid_entry *entry)
{
    const uint8_t *raw = entry->gid.raw;
    if (is_ipv4(entry))
        return raw[12] == 169 && raw[13] == 254;
    return raw[0] == 0xfe && (raw[1] & 0xc0) == 0x80;
}

/* Unused entries may read as zeros, or as a subnet prefix and then zeros. */
static bool is_empty(const struct ibv_gid_entry *entry)
{
    return entry->gid.global.interface_id == 0 &&
           (entry->gid.global.subnet_prefix == 0 || entry->gid_type == IBV_GID_TYPE_IB ||
            is_link_local(entry));
}

/* Higher is better; 0 is useless. */
static int merit(const struct ibv_gid_entry *entry)
{
    if (is_empty(entry))
        return 0;
    if (entry->gid_type == IBV_GID_TYPE_IB)
        return 1;

    int of_type = entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? 3 : 0;
    if (is_link_local(entry))
        return of_type + 1;
    return of_type + (is_ipv4(entry) ? 3 : 2);
}

static bool has_address(const struct ibv_gid_entry *entry, const ip_address *address)
{
    ip_address own = gid_address(entry);
    return own.version == address->version &&
           memcmp(own.bytes, address->bytes, own.version == 4 ? 4 : 16) == 0;
}

static const struct ibv_gid_entry *best_entry(const gid_table *table, const ip_address *address)
{
    const struct ibv_gid_entry *best = NULL;
    for (int i = 0; i < table->count; i++) {
        const struct ibv_gid_entry *entry = &table->entries[i];
        if (merit(entry) > (best ? merit(best) : 0) && (!address || has_address(entry, address)))
            best = entry;
    }
    return best;
}

void gid_table_read(struct ibv_context *context, uint8_t port, int length, gid_table *table)
{
    table->count = 0;
    for (int index = 0; index < length && index < GIDS_MAX; index++) {
        struct ibv_gid_entry *entry = &table->entries[table->count];
        if (ibv.query_gid(context, port, (uint32_t)index, entry, 0, sizeof *entry) == 0)
            table->count++;
    }
}

const struct ibv_gid_entry *gid_choose(const gid_table *table)
{
    return best_entry(table, NULL);
}

const struct ibv_gid_entry *gid_find(const gid_table *table, const ip_address *address)
{
    return best_entry(table, address);
}

ip_address gid_address(const struct ibv_gid_entry *entry)
{
    ip_address address = {.version = 6, .prefix_bits = 128};
    if (is_ipv4(entry)) {
        address = (ip_address){.version = 4, .prefix_bits = 32};
        memcpy(address.bytes, entry->gid.raw + 12, 4);
        return address;
    }
    if (entry->gid_type == IBV_GID_TYPE_IB || is_link_local(entry))
        address.prefix_bits = 64;
    memcpy(address.bytes, entry->gid.raw, 16);
    return address;
}
